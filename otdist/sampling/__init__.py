"""Quotas, stealthily biased sampling and the draw."""
