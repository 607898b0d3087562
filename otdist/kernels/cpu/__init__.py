"""Kernels compiled by numba. Each runs on one thread and releases the GIL."""
