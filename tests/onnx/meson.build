onnx_sources = files('component_test.cpp', 'reader_test.cpp')
onnx_test_data = '/usr/share/libonnx-testdata/data'
if import('fs').is_dir(onnx_test_data)
  onnx_sources += files('conformance_test.cpp')
else
  warning('libonnx-testdata is not installed, so the tests of the ONNX project will not run')
endif

onnx_test = executable(
  'onnx_test',
  onnx_sources,
  cpp_args: '-DONNX_TEST_DATA="@0@"'.format(onnx_test_data),
  dependencies: backends_dep,
  # The copy of the reference's kernels that folds shapes also runs the larger cases.
  override_options: ['optimization=1'],
)
test('onnx', onnx_test, kwargs: test_settings)
