"""Test whether a sample could have been drawn at random, and how much a rigged one could hide."""
