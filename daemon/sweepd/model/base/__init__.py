"""Errors, values, units and file formats, which every other layer uses."""
