example_dep = declare_dependency(include_directories: '.', dependencies: graphdsl_dep)
zlib_dep = dependency('zlib', required: false, disabler: true)

# Each example, and what it needs beyond the library.
examples = {
  'actor_critic': [],
  'char_gpt': [],
  'custom_executor': [],
  'custom_op': [],
  'data_parallel': [zlib_dep, graphdsl_io_dep, mpi_dep],
  'draw_graph': [graphdsl_io_dep],
  'fashion_cnn': [zlib_dep],
  'fashion_mnist': [zlib_dep],
  'gpt2': [graphdsl_io_dep],
  'ipu_fit': [],
  'ipu_pipeline': [zlib_dep],
  'ode_fit': [],
  'onnx_run': [graphdsl_io_dep],
  'pinn': [],
  'recompute': [],
  'shared_weights': [],
}

foreach name, needs : examples
  source = import('fs').is_dir(name) ? name / 'main.cpp' : name + '.cpp'
  executable(name, source, dependencies: [example_dep] + needs)
endforeach
