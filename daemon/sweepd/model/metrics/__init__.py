"""Metrics, and the rules that read them from a log."""
