configure_file(
  input: '_build.py.in',
  output: '_build.py',
  configuration: {
    'version': meson.project_version(),
    'native': get_option('native') ? 'True' : 'False',
  },
  install_dir: python.get_install_dir() / 'fastpca',
)

python.install_sources(
  '__init__.py',
  '_blas_threads.py',
  '_config.py',
  '_decompose.py',
  '_errors.py',
  '_parameters.py',
  '_progress.py',
  '_results.py',
  '_show_config.py',
  '_threads.py',
  '_types.py',
  'py.typed',
  subdir: 'fastpca',
)

foreach layer : ['_backends', '_sources', '_solvers', '_kernel_pca', '_stream', '_estimators']
  install_subdir(
    layer,
    install_dir: python.get_install_dir() / 'fastpca',
    exclude_directories: ['__pycache__'],
  )
endforeach

if get_option('native')
  subdir('_native')
endif
