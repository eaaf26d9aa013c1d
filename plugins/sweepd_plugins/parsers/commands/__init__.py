"""Parsers for tools that measure any command, and for a command's own JSON."""
