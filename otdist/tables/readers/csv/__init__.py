"""Delimited text: its header, its cells, their types, and rows of totals."""
