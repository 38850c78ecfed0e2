"""Repairs that turn a neighbor graph into one whose embedding cannot collapse."""
