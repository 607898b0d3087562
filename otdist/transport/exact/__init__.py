"""Exact transport on a few arcs a row, with passes over all pairs that find the missing arcs and prove the plan."""
