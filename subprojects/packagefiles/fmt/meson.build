project('fmt', version: '11.0.2')

meson.override_dependency('fmt', declare_dependency(include_directories: 'include'))
