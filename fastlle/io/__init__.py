"""Reading input files, and writing embeddings, models and checkpoints."""
