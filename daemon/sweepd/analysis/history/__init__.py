"""Finding changes in a history. These bring numpy, so they are imported only when needed."""
