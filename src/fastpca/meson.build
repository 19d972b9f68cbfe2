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
  '__main__.py',
  '_blas_threads.py',
  '_config.py',
  '_decompose.py',
  '_devices.py',
  '_errors.py',
  '_parameters.py',
  '_progress.py',
  '_projector.py',
  '_results.py',
  '_show_config.py',
  '_threads.py',
  '_types.py',
  'diagnostics.py',
  'embed.pxd',
  'plot.py',
  'py.typed',
  'selection.py',
  subdir: 'fastpca',
)

layers = ['_backends', '_sources', '_solvers', '_selection', '_kernel_pca']
layers += ['_stream', '_missing', '_robust', '_sparse_pca', '_estimators', '_analysis', '_files']
foreach layer : layers
  install_subdir(
    layer,
    install_dir: python.get_install_dir() / 'fastpca',
    exclude_directories: ['__pycache__'],
  )
endforeach

if get_option('native')
  subdir('_native')
endif
