cpu_test = executable(
  'cpu_test',
  files(
    'captured_test.cpp',
    'memory_test.cpp',
    'probes_test.cpp',
    'random_graph_test.cpp',
    'vector_math_test.cpp',
  ),
  dependencies: [backend_deps['reference'], backend_deps['cpu']],
  override_options: unoptimized,
)
test('cpu', cpu_test, kwargs: test_settings)
