"""Metrics and model choice from stored predictions, in NumPy."""
