"""Tells whether a change to a bench target's Rust source leaves its old benchmarks as they were."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
    (?P<comment> //[^\n]* | /\*.*?\*/ )
    | b?r(?P<hashes>\#*)".*?"(?P=hashes)
    | "(?:\\.|[^"\\])*"
    | '(?:\\.[^']*|[^'\\])'
    | \w+
    | \S
    """,
    re.DOTALL | re.VERBOSE,
)
_LISTS = ("use", "criterion_group", "criterion_main")
# An item of one of these kinds can change what the others mean, without being named by them.
_FAR_REACHING = {"impl", "global_allocator", "macro_rules", "macro_use"}


def _items(source: str) -> Iterator[tuple[str, ...]]:
    """Yield the tokens of each top-level item, without comments."""
    item: list[str] = []
    depth = 0
    for token in (found[0] for found in _TOKEN.finditer(source) if not found["comment"]):
        item.append(token)
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth -= 1
        if depth == 0 and token in (";", "}"):
            yield tuple(item)
            item = []
    yield tuple(item)


def _parts(source: str) -> tuple[Counter[tuple[str, ...]], list[str]]:
    """Return the definitions, and the tokens of the items that only list names."""
    definitions: Counter[tuple[str, ...]] = Counter()
    listed: list[str] = []
    for item in _items(source):
        if item and (item[0] in _LISTS or item[:3] == ("criterion", ":", ":")):
            listed += item
        elif item not in ((), (";",)):
            definitions[item] += 1
    return definitions, [token for token in listed if token.isidentifier()]


def only_adds(old: str, new: str) -> bool:
    """Whether `new` differs only in comments, layout, and items and names that it adds."""
    (old_definitions, old_names), (new_definitions, new_names) = _parts(old), _parts(new)
    for item in new_definitions - old_definitions:
        heading = item[: item.index("{")] if "{" in item else item
        if _FAR_REACHING.intersection(heading):
            return False
    return not old_definitions - new_definitions and not Counter(old_names) - Counter(new_names)
