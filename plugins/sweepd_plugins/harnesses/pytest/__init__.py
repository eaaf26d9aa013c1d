"""The pytest harness."""
