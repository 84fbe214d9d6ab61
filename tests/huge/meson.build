executable('huge_test', 'huge_test.cpp', dependencies: backend_deps['cpu'], override_options: ['optimization=1'])
