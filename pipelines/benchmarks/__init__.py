"""Speed, accuracy and memory, measured beside peers."""
