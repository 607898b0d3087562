"""Many small entropic problems at once."""
