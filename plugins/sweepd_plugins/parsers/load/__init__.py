"""Parsers for tools that put a server or database under load."""
