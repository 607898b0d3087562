"""Reading tables, the Zarr store, and encoding columns as points."""
