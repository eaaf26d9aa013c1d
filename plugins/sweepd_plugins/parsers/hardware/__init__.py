"""Parsers for benchmarks of processors, disks, networks and clusters."""
