"""Watched sweeps and their triggers."""
