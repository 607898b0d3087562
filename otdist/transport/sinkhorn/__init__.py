"""Entropic transport between points or on a cost matrix, with the larger side streamed."""
