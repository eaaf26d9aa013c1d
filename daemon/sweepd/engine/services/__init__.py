"""What the engine works with. Nothing here knows of passes or of live runs."""
