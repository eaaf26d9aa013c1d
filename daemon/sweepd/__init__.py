"""Run one command over many parameters. Only `plugin` and `testing` are public."""
