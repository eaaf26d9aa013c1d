"""The driver, which lists and measures a suite's benchmarks where its items run.

These modules travel in a task's script, so they use only the standard library of Python 3.9.
"""
