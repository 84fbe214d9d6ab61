test_headers_dep = declare_dependency(
  include_directories: '..',
  dependencies: [graphdsl_io_dep, headers_of['doctest']],
)

# doctest's main and golden values.
doctest_dep = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', 'golden.cpp', dependencies: test_headers_dep, override_options: ['optimization=0']),
  dependencies: test_headers_dep,
)

# Each executor is compiled once, and registers itself with the tests that link it.
backend_deps = {}
foreach name : ['reference', 'cpu', 'ipu']
  if import('fs').exists(name + '.cpp')
  library = static_library(name + '_backend', name + '.cpp', dependencies: test_headers_dep, override_options: ['optimization=1'])
  backend_deps += {name: declare_dependency(link_whole: library, dependencies: doctest_dep)}
  endif
endforeach
backends_dep = []
foreach name, backend : backend_deps
  backends_dep += backend
endforeach
