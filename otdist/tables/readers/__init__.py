"""Files and frames as tables."""
