is_windows = host_machine.system() == 'windows'
has_c = add_languages('c', native: false, required: not is_windows)
if is_windows and not (has_c and meson.get_compiler('c').get_id() == 'clang')
  error(
    'On Windows only Clang can build the SIMD routines of fastpca: MSVC lacks their vector',
    'extensions, and GCC misaligns AVX vectors on the stack. Either (1) install the win_amd64',
    'wheel, (2) install LLVM and set CC=clang (not clang-cl), or (3) install the slower NumPy',
    'build, which needs no compiler: pip install . --config-settings=setup-args=-Dnative=false',
  )
endif
add_languages('cython', native: false)

# Each build of the C routines: its source, and the instructions that it may use.
builds = {'baseline': ['routines', []], 'baseline_integers': ['integers', []]}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  avx512 = avx2 + ['-mavx512f', '-mavx512vl', '-mavx512dq']
  builds += {
    'avx2': ['routines', avx2],
    'avx512': ['routines', avx512],
    'avx2_integers': ['integers', avx2],
    'vnni_integers': ['integers', avx512 + ['-mavx512bw', '-mavx512vnni']],
  }
endif

routines = []
foreach name, build : builds
  foreach bytes : ['4', '8']
    routines += static_library(
      f'routines_@name@_@bytes@',
      'simd' / build[0] + '.c',
      c_args: build[1] + ['-ffp-contract=fast', f'-DENTRY_BYTES=@bytes@', f'-DROUTINES=fastpca_@name@_@bytes@'],
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

# SciPy 1.18 names the integer type of its BLAS; before that it is a plain int.
has_blas_int = meson.get_compiler('cython').compiles(
  'from scipy.linalg.cython_blas cimport blas_int',
  name: 'SciPy declares blas_int',
)
configure_file(
  input: 'blas_integer.pxd.in',
  output: 'blas_integer.pxd',
  configuration: {
    'declaration': has_blas_int ? 'from scipy.linalg.cython_blas cimport blas_int' : 'ctypedef int blas_int',
  },
)

# They hold the sizes of C's types, so a cross file can name those of its target.
numpy_headers = meson.get_external_property(
  'numpy-include-dir',
  run_command(python, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip(),
)
# On Windows the C library has the mathematical functions.
libm = is_windows ? [] : meson.get_compiler('c').find_library('m')

# The only state that calls of the modules share is a list of spare scratch, and a list locks itself.
needs_no_gil = ['-X', 'freethreading_compatible=True']

# Cython's support code for memoryviews is compiled once, into `_cyutility`, not into each module.
cyutility = custom_target(
  output: '_cyutility.c',
  command: meson.get_compiler('cython').cmd_array() + ['-3', '--generate-shared=@OUTPUT@'] + needs_no_gil,
)

modules = {
  '_cyutility': {'sources': cyutility},
  'blas': {'sources': 'blas.pyx'},
  'dispatch': {'sources': ['dispatch.pyx', 'simd/dispatch.c'], 'link_with': routines},
}
foreach name : [
  'basis', 'codes', 'columns', 'dense', 'descent', 'gaps', 'lapack', 'pairwise', 'press', 'robust',
  'shuffles', 'small', 'sparse', 'totals', 'windows',
]
  modules += {name: {'sources': name + '.pyx'}}
  python.install_sources(name + '.pyi', subdir: 'fastpca/_native')
endforeach

foreach name, extras : modules
  python.extension_module(
    name,
    kwargs: extras,
    dependencies: libm,
    include_directories: 'simd',
    c_args: ['-I' + numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']
      # GCC does not vectorize a choice between floats while it thinks that they can trap.
      + (name == 'codes' ? ['-fno-trapping-math'] : []),
    cython_args: [
      '--include-dir', meson.current_build_dir(),
      '--include-dir', meson.current_source_dir() / '..' / '..',
      '--module-name', 'fastpca._native.' + name,
      '--shared', 'fastpca._native._cyutility',
      '-X', 'boundscheck=False,wraparound=False,cdivision=True',
    ] + needs_no_gil,
    limited_api: '3.11',
    install: true,
    subdir: 'fastpca/_native',
  )
endforeach

python.install_sources('__init__.py', 'dispatch.pyi', subdir: 'fastpca/_native')
