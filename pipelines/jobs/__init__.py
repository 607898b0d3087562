"""One module a job: its settings and its stages."""
