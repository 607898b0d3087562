"""A run's output folder, and the files in it."""
