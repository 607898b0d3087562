"""Tables that keep a log beside their Parquet: Delta and Iceberg."""
