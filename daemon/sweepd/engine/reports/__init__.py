"""What is said of ended runs, to reporters and in /metrics."""
