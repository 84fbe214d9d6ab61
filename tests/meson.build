subdir('support')

# Tests mostly trace small graphs and call executors that are optimized already.
unoptimized = ['optimization=0']
test_settings = {
  'workdir': meson.project_source_root(),
  'timeout': 600,
  'env': {'PYTHONPATH': meson.current_source_dir() / 'support'},
}
python = find_program('python3')

foreach folder : ['spine', 'threads', 'optim', 'ops', 'flow', 'passes', 'dense', 'cpu', 'ipu', 'io', 'onnx', 'mpi', 'poplar', 'compile_fail', 'docs', 'headers', 'peers', 'fuzz']
  if import('fs').exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
