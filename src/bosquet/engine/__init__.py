"""Numba kernels. They see arrays, never frames or estimators."""
