"""Pure rules: schemas, expansion, the cache key, records, verdicts and units."""
