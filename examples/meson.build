zlib_dep = dependency('zlib', required: false, disabler: true)
example_dep = declare_dependency(include_directories: '.', dependencies: graphdsl_dep)

# Each example, and what it needs beyond the library.
examples = {
  'fashion_mnist': [zlib_dep],
}

foreach name, needs : examples
  source = import('fs').is_dir(name) ? name / 'main.cpp' : name + '.cpp'
  executable(name, source, dependencies: [example_dep] + needs)
endforeach
