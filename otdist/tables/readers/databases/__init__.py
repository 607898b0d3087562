"""Tables and queries in databases, read through ADBC."""
