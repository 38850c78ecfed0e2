"""Solvers for the lowest eigenpairs of the alignment matrix M. They never read the samples."""
