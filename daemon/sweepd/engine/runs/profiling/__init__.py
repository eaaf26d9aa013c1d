"""What the engine does for profiled items. Executors see them as any others."""
