project('nlohmann_json', version: '3.11.3')

meson.override_dependency('nlohmann_json', declare_dependency(include_directories: 'include'))
