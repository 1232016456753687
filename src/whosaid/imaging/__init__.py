"""Decoding, preparing and embedding pictures."""
