"""Two tables: the distance between them, and what differs."""
