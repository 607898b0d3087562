"""Samples that are rigged to look fair, the audit that looks for them, and the repair of a table."""
