"""Talking to the API server, and what its pods and events mean."""
