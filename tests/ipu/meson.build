# Apart, so that the first runs on the optimized executor and not on the second's copy of it.
foreach name, sources : {
  'ipu_agreement': files('primitives_test.cpp', 'programs_test.cpp'),
  'ipu_compiler': files('compiler_test.cpp'),
}
  program = executable(
    name + '_test',
    sources,
    dependencies: [backend_deps['reference'], backend_deps['ipu']],
    override_options: unoptimized,
  )
  test(name, program, kwargs: test_settings)
endforeach
