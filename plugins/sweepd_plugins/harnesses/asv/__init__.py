"""The asv harness."""
