"""Simulated graders, for the demo, benchmarks and trying whosaid before real grades exist."""
