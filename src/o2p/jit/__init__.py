"""Support for Numba kernels: compile options, SIMD vectors, float16 and thread limits."""
