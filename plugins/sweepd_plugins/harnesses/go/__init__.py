"""The go harness."""
