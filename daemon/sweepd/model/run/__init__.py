"""A run: what was submitted, its items, its progress and its record."""
