"""Solvers as scikit-learn estimators."""
