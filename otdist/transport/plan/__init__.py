"""A solved plan, and what can be read off it."""
