"""The google-benchmark harness."""
