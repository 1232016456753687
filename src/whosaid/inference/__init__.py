"""All that a served model needs, and nothing that only training needs."""
