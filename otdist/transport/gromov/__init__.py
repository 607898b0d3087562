"""Gromov-Wasserstein transport, between clouds that share no space."""
