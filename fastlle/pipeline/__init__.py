"""One fit: the stages in order, and the model that they produce."""
