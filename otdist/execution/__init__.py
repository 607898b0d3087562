"""The fold: one pass over rows, on threads or a Dask cluster."""
