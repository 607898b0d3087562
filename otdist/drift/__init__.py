"""How one table differs from another, found from a small summary of each."""
