"""The neighbor graph, its connected components and its shortest paths."""
