"""Builds, setups and teardowns: all that runs around the items."""
