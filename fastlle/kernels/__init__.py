"""Compilation, caching and launching of kernels, and their building blocks. Independent of LLE."""
