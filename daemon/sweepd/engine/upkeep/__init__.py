"""Disk space, retention and backup."""
