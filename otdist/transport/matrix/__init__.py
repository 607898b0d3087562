"""Solvers of a given cost matrix, which they keep whole in memory."""
