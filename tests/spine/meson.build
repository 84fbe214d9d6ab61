spine_test = executable(
  'spine_test',
  files('public_names_test.cpp', 'scenarios_test.cpp', 'session_test.cpp', 'typed_test.cpp'),
  dependencies: backends_dep,
  override_options: unoptimized,
)
test('spine', spine_test, kwargs: test_settings)
