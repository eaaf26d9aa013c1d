"""Builds, setups and teardowns: all that runs on the daemon's host around the items."""
