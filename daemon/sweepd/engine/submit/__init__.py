"""The ways into the store: submission, dry runs, reparsing and external runs."""
