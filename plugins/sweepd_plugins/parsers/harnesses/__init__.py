"""Parsers for the benchmark and test harnesses of programming languages."""
