"""Directions, cells and the distances built on them."""
