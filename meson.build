project(
  'fastpca',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>=1.4',
  default_options: {
    'buildtype': 'release',
    'c_std': 'gnu11,c11',
    # The stable ABI of Python 3.11 needs the GIL, so a free-threaded Python gets a build of its own.
    # meson-python reads this option to tag the wheel, and it can be set nowhere but here.
    'python.allow_limited_api': run_command(
      find_program('python', 'python3', native: true),
      '-c', 'import sysconfig; print(sysconfig.get_config_var("Py_GIL_DISABLED"))',
      check: true,
    ).stdout().strip() != '1',
  },
)

python = import('python').find_installation(pure: not get_option('native'))

subdir('src/fastpca')
