"""Sinkhorn k-means: clusters of equal size."""
