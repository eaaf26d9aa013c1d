"""Copying the database, and taking old things out of it."""
