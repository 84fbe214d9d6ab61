install_subdir('../include/graphdsl', install_dir: get_option('includedir'))

# Private, so that pkg-config gives their include paths and none of their libraries.
import('pkgconfig').generate(
  name: 'graphdsl',
  description: 'A header-only C++20 DSL for differentiable graphs',
  requires_private: pkg_config_names,
  libraries: ['-pthread'],
  install_dir: get_option('datadir') / 'pkgconfig',
)

to_prefix = []
foreach part : (get_option('datadir') / 'cmake/graphdsl').split('/')
  to_prefix += '..'
endforeach
foreach name : ['graphdslConfig.cmake', 'graphdslConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {'VERSION': meson.project_version(), 'INCLUDE_DIR': '/'.join(to_prefix) / get_option('includedir')},
    install_dir: get_option('datadir') / 'cmake/graphdsl',
  )
endforeach
