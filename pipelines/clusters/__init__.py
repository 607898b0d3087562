"""Start, join and watch the Dask cluster of a run."""
