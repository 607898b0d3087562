"""Wasserstein barycentres of several clouds."""
