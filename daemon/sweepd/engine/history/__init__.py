"""Records each sweep's history, and finds and checks its changes."""
