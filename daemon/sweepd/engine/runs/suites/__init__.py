"""What is particular to running a `[suite]`: its driver, and packing many items into one task."""
