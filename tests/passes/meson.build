passes_test = executable(
  'passes_test',
  files('captured_test.cpp', 'property_test.cpp', 'scenarios_test.cpp', 'transforms_test.cpp'),
  dependencies: backends_dep,
  override_options: unoptimized,
)
test('passes', passes_test, kwargs: test_settings)
