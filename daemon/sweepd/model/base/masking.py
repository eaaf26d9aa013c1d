"""Hiding secret values in a stream of bytes."""

import re
from collections.abc import Iterable, Iterator

MASK = b"***"


def mask(chunks: Iterable[bytes], secrets: Iterable[bytes]) -> Iterator[bytes]:
    """Replace each secret with `***`, also where one is split between chunks."""
    values = sorted(filter(None, secrets), key=len, reverse=True)
    if not values:
        yield from chunks
        return
    pattern = re.compile(b"|".join(map(re.escape, values)))
    held = b""
    for chunk in chunks:
        held += chunk
        # Only a match that starts before this point is sure to have been seen whole.
        settled = max(0, len(held) - len(values[0]) + 1)
        for match in pattern.finditer(held):
            if match.start() < settled < match.end():
                settled = match.end()
                break
        yield pattern.sub(MASK, held[:settled])
        held = held[settled:]
    yield pattern.sub(MASK, held)
