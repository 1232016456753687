"""Graders against each other, against the ground truth and against models. Nothing here teaches or chooses."""
