project(
  'graphdsl',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=3'],
)

cpp = meson.get_compiler('cpp')
develop = get_option('develop').disable_auto_if(meson.is_subproject()).allowed()

# Each library, and a header by which to find it where it comes without a pkg-config file.
wanted = {
  'fmt': 'fmt/format.h',
  'range-v3': 'range/v3/version.hpp',
  'xtensor': 'xtensor/xtensor_config.hpp',
}
if get_option('io').enabled() or (develop and get_option('io').auto())
  wanted += {'protozero': 'protozero/version.hpp', 'nlohmann_json': 'nlohmann/json.hpp'}
endif
if develop
  wanted += {'doctest': 'doctest/doctest.h'}
endif

# Their headers alone, as system headers: a user links nothing and sees none of their warnings.
headers_of = {}
foreach name, header : wanted
  forced = get_option('wrap_mode') == 'forcefallback' or name in get_option('force_fallback_for')
  found = dependency(name, method: 'pkg-config', required: false, allow_fallback: false)
  if not forced and not found.found() and cpp.has_header(header)
    found = declare_dependency()
  elif forced or not found.found()
    found = dependency(name, fallback: name)
  endif
  headers_of += {name: found.as_system().partial_dependency(includes: true, compile_args: true)}
endforeach

graphdsl_dep = declare_dependency(
  include_directories: include_directories('include', is_system: meson.is_subproject()),
  dependencies: [headers_of['fmt'], headers_of['range-v3'], headers_of['xtensor'], dependency('threads')],
)
meson.override_dependency('graphdsl', graphdsl_dep)

graphdsl_io_dep = disabler()
if 'protozero' in headers_of
  graphdsl_io_dep = declare_dependency(
    dependencies: [graphdsl_dep, headers_of['protozero'], headers_of['nlohmann_json']],
  )
  meson.override_dependency('graphdsl-io', graphdsl_io_dep)
endif

if develop
  mpi_dep = dependency('mpi', language: 'cpp', required: get_option('mpi'), disabler: true, include_type: 'system')
  subdir('examples')
  subdir('bench')
  subdir('tests')
endif
