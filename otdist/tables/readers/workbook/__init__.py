"""Spreadsheets, whose sheets are read as their CSV would be."""
