"""From the neighbour graph and M to the columns of the output; see docs/coordinates.md."""
