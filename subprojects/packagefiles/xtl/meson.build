project('xtl', version: '0.7.7')

meson.override_dependency('xtl', declare_dependency(include_directories: 'include'))
