"""A run's items, from the strategy's plan until they are queued or found in the cache."""
