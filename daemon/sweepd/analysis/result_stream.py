"""Results as text, a piece at a time, so that no process holds all of a large run's.

In a stream of results, `workloads` and each workload's `candidates` are iterators, to be read
once and in order. As JSON lines, each of those lists is replaced by its length, and its entries
follow on lines of their own.
"""

import itertools
import json
from collections.abc import Iterable, Iterator

from sweepd.model.base.values import Json


def json_pieces(value: object, indent: int | None = None, depth: int = 0) -> Iterator[str]:
    """Yield what `json.dumps` would give if the iterators among a table's values were lists."""
    outer = "" if indent is None else "\n" + " " * indent * depth
    members: Iterable[tuple[str, object]]
    if isinstance(value, Iterator):
        brackets, members = "[]", (("", each) for each in value)
    elif isinstance(value, dict) and any(hasattr(each, "__next__") for each in value.values()):
        brackets, members = "{}", ((f"{json.dumps(key)}: ", each) for key, each in value.items())
    else:
        text = json.dumps(value, indent=indent)
        yield text.replace("\n", outer) if outer else text
        return
    inner, is_empty = outer + " " * (indent or 0), True
    for prefix, member in members:
        yield (brackets[0] + inner if is_empty else "," + (inner or " ")) + prefix
        yield from json_pieces(member, indent, depth + 1)
        is_empty = False
    yield brackets if is_empty else outer + brackets[1]


def workload_lines(workload: Json) -> Iterator[str]:
    candidates = workload["candidates"]
    yield json.dumps(workload | {"candidates": len(candidates)}) + "\n"
    for candidate in candidates:
        yield json.dumps(candidate) + "\n"


def from_lines(lines: Iterator[bytes]) -> Json:
    def workloads(count: int) -> Iterator[Json]:
        for _ in range(count):
            workload = json.loads(next(lines))
            own = itertools.islice(lines, workload["candidates"])
            yield workload | {"candidates": map(json.loads, own)}
            for _ in own:  # those that the reader did not want
                pass
        next(lines, None)  # reading to the end frees the connection

    results: Json = json.loads(next(lines))
    return results | {"workloads": workloads(results["workloads"])}


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    if rest:
        yield rest
