"""The otdist command, its jobs and their Prefect flows."""
