"""A run as one page, and its model's card."""
