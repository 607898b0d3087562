"""Summaries of columns that depend on their rows alone, and that add up however the rows were split."""
