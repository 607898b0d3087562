"""One table over time: its history, and the judge of its periods."""
