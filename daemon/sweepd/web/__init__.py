"""The HTTP API, /metrics and the pages."""
