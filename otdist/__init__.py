"""Optimal transport on tables larger than one machine's memory."""

__version__ = "0.1.0"
