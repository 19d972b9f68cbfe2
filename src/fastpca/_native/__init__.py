"""Cython over the SIMD kernels and over SciPy's LAPACK. Arithmetic runs without the GIL."""
