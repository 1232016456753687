"""Estimates of the true class from grades alone, in NumPy."""
