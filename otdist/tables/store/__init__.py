"""The checksummed Zarr store."""
