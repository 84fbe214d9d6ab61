ipu_test = executable(
  'ipu_test',
  files('compiler_test.cpp', 'primitives_test.cpp', 'programs_test.cpp'),
  dependencies: [backend_deps['reference'], backend_deps['ipu']],
  override_options: unoptimized,
)
test('ipu', ipu_test, kwargs: test_settings)
