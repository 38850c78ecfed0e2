"""Diagnostics, quality scores, parameter sweeps and plots of embeddings."""
