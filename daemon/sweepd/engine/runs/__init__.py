"""Moves each live run from `queued` to its end."""
