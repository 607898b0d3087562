"""What a job will need, estimated before it starts: rows, passes, memory and disk."""
