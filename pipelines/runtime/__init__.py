"""One run of a job: its stages, timings and warnings."""
