"""Reading a run's results and logs, from any thread."""
