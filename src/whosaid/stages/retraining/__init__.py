"""Whether a run has anything new to learn from."""
