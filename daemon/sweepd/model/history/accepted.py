"""A slowdown that an approver has accepted on a pull request."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sweepd.model.base.values import Json, as_text

# A second measurement of the same code may come out this much larger than the first's interval.
_LEEWAY = 1.25


def _key(params: Json, name: str, labels: dict[str, str]) -> str:
    # A duet judges CPU time, where the history has wall time.
    name = "wall_time" if name == "cpu_time" else name
    return repr((sorted((n, as_text(v)) for n, v in params.items()), name, sorted(labels.items())))


class Slowdown(NamedTuple):
    """The size of each metric's move for the worse, as a share. None is one away from zero."""

    sizes: dict[str, float | None]

    @classmethod
    def of(cls, entries: Iterable[Json]) -> "Slowdown":
        """From those of a comparison's entries that show one, at the far end of each interval."""
        sizes: dict[str, float] = {}
        for entry in filter(_shows_worse, entries):
            key = _key(entry["params"], entry["name"], entry["labels"])
            ends = [abs(entry[end]) for end in ("change", "low", "high") if entry[end] is not None]
            sizes[key] = max(sizes.get(key, 0), max(ends, default=math.inf))
        return cls({key: size if math.isfinite(size) else None for key, size in sizes.items()})

    def covers(self, params: Json, name: str, labels: dict[str, str], change: float | None) -> bool:
        """Of a change for the worse."""
        size = self.sizes.get(_key(params, name, labels), 0)
        return size is None or (change is not None and abs(change) <= size * _LEEWAY)

    def covers_entry(self, entry: Json) -> bool:
        return self.covers(entry["params"], entry["name"], entry["labels"], entry["change"])


def _shows_worse(entry: Json) -> bool:
    if entry.get("verdict") == "worse" or None in (entry["low"], entry["high"], entry["better"]):
        return entry.get("verdict") == "worse"
    return bool(entry["low"] > 0 if entry["better"] == "lower" else entry["high"] < 0)
