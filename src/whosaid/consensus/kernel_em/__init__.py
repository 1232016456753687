"""Kernel EM, whosaid's own method: a classifier on embeddings and a model of the graders, fitted together."""
