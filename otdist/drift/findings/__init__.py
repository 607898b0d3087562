"""From sketches to statistics, and from those that stand out to sentences and rows. Both jobs share this."""
