suites += {'function': {
  'sources': files('function_test.cpp', 'header_test.cpp', 'kernels_test.cpp', 'random_test.cpp'),
  'dependencies': backend_deps['reference'],
}}
