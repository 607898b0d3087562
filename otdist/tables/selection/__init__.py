"""The rows that a job works on, and their groups and segments."""
