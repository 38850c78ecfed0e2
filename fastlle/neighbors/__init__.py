"""Exact and approximate nearest-neighbour searches."""
