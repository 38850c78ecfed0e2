"""Thread counts, memory limits, progress reporting, and the communicator between processes."""
