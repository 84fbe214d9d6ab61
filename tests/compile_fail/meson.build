test('compile_fail', python, args: [files('check.py'), meson.project_build_root()], kwargs: test_settings)
