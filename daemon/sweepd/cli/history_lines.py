"""Fetches a sweep's history in little memory, by keeping each series' points as their text."""

import json
from collections.abc import Iterator

from sweepd.analysis.result_stream import split_lines
from sweepd.client._transport import Transport
from sweepd.model.base.values import Json


class _Points:
    """A series' points, which are decoded each time that they are read."""

    def __init__(self, line: bytes, count: int) -> None:
        self._line, self._count = line, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Json]:
        yield from json.loads(self._line)["points"]


def fetch_history(client: Transport, route: str, **query: object) -> Json:
    """Return what the route gives, but with `points` that can only be counted and iterated."""
    entries = []
    for line in split_lines(client.chunks(client.open("GET", route, query | {"lines": 1}))):
        entries.append(entry := json.loads(line))
        if "points" in entry:
            entry["points"] = _Points(line, len(entry["points"]))
    outline: Json = entries.pop()
    return outline | {"series": entries}
