"""Submitting and scheduling the compiled pipeline, through each platform's own client."""
