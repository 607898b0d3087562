"""Matchings between two huge sides, improved a block at a time."""
