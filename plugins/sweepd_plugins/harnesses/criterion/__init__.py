"""The criterion harness."""
