project('xtensor', version: '0.25.0')

meson.override_dependency('xtensor', declare_dependency(include_directories: 'include', dependencies: dependency('xtl', fallback: 'xtl')))
