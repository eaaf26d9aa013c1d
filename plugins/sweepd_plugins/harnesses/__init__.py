"""The built-in harnesses. Each is a plugin of its own."""
