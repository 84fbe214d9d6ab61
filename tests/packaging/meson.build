project('consumer', 'cpp', default_options: ['cpp_std=c++20', 'debug=false', 'warning_level=3', 'werror=true'])

executable('consumer', 'main.cpp', 'model.cpp', dependencies: dependency('graphdsl'))
