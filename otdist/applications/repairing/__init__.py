"""Repair of a table, so that its numbers no longer show a sensitive group."""
