"""How long to wait after something has failed."""

import random


def backoff_seconds(failures: int, first: float, longest: float) -> float:
    """Doubles with each failure. Jitter keeps those that failed together from retrying together."""
    return min(first * 2.0 ** min(failures - 1, 32) * random.uniform(1, 1.5), longest)
