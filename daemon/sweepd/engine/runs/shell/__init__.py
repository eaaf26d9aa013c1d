"""Reproducing one item by hand."""
