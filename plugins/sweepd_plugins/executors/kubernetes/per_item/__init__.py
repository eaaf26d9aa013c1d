"""A resource for each item, without the launcher."""
