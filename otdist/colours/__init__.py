"""Colour transfer between pictures."""
