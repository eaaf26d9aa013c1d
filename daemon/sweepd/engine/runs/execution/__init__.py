"""Hands picked items to an executor, and records what comes back."""
