"""Axes: the values of `[matrix]` and `[candidates]`, and their product."""

import itertools
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any, Protocol

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.files import parse_csv, split_lines
from sweepd.model.base.values import Json, Params, Value, as_text, as_value, check_keys

_TOTAL = re.compile(r"(grand |sub[ -]?)?totals?( .{1,30})?:?|gesamt|summe|totaal|totale", re.I)
# These also name things that people measure, so they need more evidence.
_SUMMARY = re.compile(r"(sum|average|avg|mean|median|overall|all):?", re.I)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[%#°$€£]\w?|([kKMGT]i?)?(B|b|bit|bps|Hz|W)|[nuµm]?s|[kcm]?[mg]|sec|min|h"
    r"|(milli|micro|nano)?seconds|minutes|hours|days|bytes|bits|count|px|pixels|percent|units?"
    r"|\w{1,8}/(s|sec|h|op)"
)
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*(e[-+]?\d+)?%?|[-+]?\.\d+", re.I)


def odd_rows(
    columns: Sequence[Sequence[str]], names: Sequence[str] = ()
) -> Iterator[tuple[int, str]]:
    """The position of each, and what it looks like."""
    last = len(columns[0]) - 1
    if last < 1:
        return
    if _are_units(columns):
        yield 0, "a row of units"
    for at in range(1, last + 1):
        label = next((text for column in columns if (text := column[at].strip())), "")
        if _TOTAL.fullmatch(label) or (at == last and _sums_up(columns, label)):
            yield at, "a total"
        elif label in names and [column[at].strip() for column in columns] == list(names):
            yield at, "the header again"


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _are_units(columns: Sequence[Sequence[str]]) -> bool:
    if any(_is_number(column[0]) for column in columns):
        return False
    over_numbers = (
        c[0].strip() for c in columns if _is_number(c[1]) and _is_number(c[len(c) // 2])
    )
    return any(map(_UNIT.fullmatch, over_numbers))


def _sums_up(columns: Sequence[Sequence[str]], label: str) -> bool:
    """Of the last row. It takes two signs: its label, a gap, or the sum or mean of a column."""
    has_gap = any(not c[-1].strip() and all(cell.strip() for cell in c[:-1]) for c in columns)
    is_mean = bool(re.match("av|mean", label, re.I))
    adds_up = any(_ends_in_its_sum(c, len(c) - 1 if is_mean else 1) for c in columns)
    return bool(_SUMMARY.fullmatch(label)) + has_gap + adds_up >= 2


def _ends_in_its_sum(column: Sequence[str], divisor: int) -> bool:
    try:
        total = float(column[-1]) * divisor
        return len(column) > 2 and total != 0 and math.isclose(sum(map(float, column[:-1])), total)
    except ValueError:
        return False


MAX_ITEMS = 10_000_000
_KINDS = ("range", "glob", "lines", "csv")


class AxisFiles(Protocol):
    """The outside world, as axes need it."""

    def glob(self, pattern: str) -> list[str]: ...

    def read(self, path: str) -> str: ...


@dataclass(frozen=True)
class Axis:
    key: str
    names: Sequence[str]
    size: int
    columns: Sequence[Sequence[Value]] = ()
    """One for each name. Empty for a range, which is never spelt out."""
    first: str = ""
    step: str = ""
    after: str = ""
    """The step or stage that must end before it can be read. Until then it has no values."""
    odd_rows: Sequence[tuple[int, str]] = ()
    """Of a CSV: the positions of the first few that look like no data, each with a warning."""
    unshared: Sequence[str] = ()
    """Of a suite's benchmarks: those that not every build lists."""

    @classmethod
    def from_json(cls, stored: Json) -> "Axis":
        check_keys(stored, [field.name for field in fields(cls)], "axis.")
        axis = cls(**stored)
        odd_rows = tuple((at, text) for at, text in axis.odd_rows)
        return replace(axis, odd_rows=odd_rows, unshared=tuple(axis.unshared))

    def picker(self) -> Callable[[int], Params]:
        if self.columns or not self.size:
            pairs = list(zip(self.names, self.columns, strict=False))
            return lambda at: {name: column[at] for name, column in pairs}
        name = self.names[0]
        if (self.first + self.step).replace("-", "").isdigit():
            first, step = int(self.first), int(self.step)
            return lambda at: {name: first + at * step}
        return lambda at: {name: float(Decimal(self.first) + at * Decimal(self.step))}

    def split_by(self, names: Sequence[str]) -> list["Axis"]:
        """One axis for each value of those of its parameters that are among these names."""
        if self.after or not (own := [name for name in self.names if name in names]):
            return [self]
        groups: dict[tuple[str, ...], list[Params]] = {}
        for row in map(self.picker(), range(self.size)):
            groups.setdefault(tuple(as_text(row[name]) for name in own), []).append(row)
        return [
            Axis(self.key, self.names, len(rows), [[row[n] for row in rows] for n in self.names])
            for rows in groups.values()
        ]

    def has(self, name: str, text: str) -> bool:
        pick = self.picker()
        return any(as_text(pick(at)[name]) == text for at in range(self.size))


class Points(Sequence[Params]):
    """The product of some axes, computed on demand. The last axis changes fastest."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.names = [name for axis in axes for name in axis.names]
        self.size = math.prod(axis.size for axis in axes)
        self._digits = [
            (axis.picker(), math.prod(later.size for later in axes[number + 1 :]), axis.size)
            for number, axis in enumerate(axes)
        ]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, at: Any) -> Any:
        if not 0 <= at < self.size:
            raise IndexError(at)
        point: Params = {}
        for pick, weight, size in self._digits:
            point |= pick(at // weight % size)
        return point

    def __iter__(self) -> Iterator[Params]:
        return map(self.__getitem__, range(self.size))


def resolve_axes(table: str, sources: Json, files: AxisFiles, allow_empty: bool) -> list[Axis]:
    """Refusals name the key but not the file."""
    return [
        _axis(f"{table}.{name}", source, files, allow_empty) for name, source in sources.items()
    ]


def read_axis_again(key: str, source: Json, files: AxisFiles, allow_empty: bool) -> Axis:
    """Reads an axis with `after`, now that its step or stage has ended."""
    return _axis(key, {k: v for k, v in source.items() if k != "after"}, files, allow_empty)


def _axis(key: str, source: object, files: AxisFiles, allow_empty: bool) -> Axis:
    try:
        axis = _resolve(key, key.partition(".")[2], source, files)
        may_be_empty = isinstance(source, dict) and source.get("allow_empty") is True
        if not (axis.size or axis.after or allow_empty or may_be_empty):
            raise Refused(f"{_why_empty(source)}; give it values, or set `allow_empty = true`")
        _refuse_repeats(axis)
    except (Refused, ValueError) as error:
        raise Refused(f"{key}: {error}") from None
    return axis


def _why_empty(source: object) -> str:
    if isinstance(source, dict) and "glob" in source:
        return f"is empty, because {source['glob']!r} matches nothing"
    return "is empty"


def _resolve(key: str, name: str, source: object, files: AxisFiles) -> Axis:
    def column(values: Sequence[Value]) -> Axis:
        return Axis(key, [name], len(values), [values])

    if isinstance(source, list):
        if any(isinstance(row, dict) for row in source):
            return _from_tables(key, source)
        return column([as_value(value) for value in source])
    if not isinstance(source, dict):
        raise Refused("must be a list, or a table with `range`, `glob`, `lines` or `csv`")
    kinds = [kind for kind in source if kind not in ("allow_empty", "after")]
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise Refused(f"unknown key {unknown[0]!r}; {suggestion(unknown[0], _KINDS)}")
    if len(kinds) != 1:
        raise Refused("give exactly one of `range`, `glob`, `lines` and `csv`")
    argument = source[kinds[0]]
    if "after" in source and (not isinstance(source["after"], str) or kinds == ["range"]):
        raise Refused("`after` is for `glob`, `lines` and `csv`, and names a step or a stage")
    if kinds == ["range"]:
        return _from_range(key, name, argument)
    if not isinstance(argument, str) or not argument:
        raise Refused(f"`{kinds[0]}` must be a path in quotes")
    if source.get("after"):
        return Axis(key, [] if kinds == ["csv"] else [name], 0, after=source["after"])
    if kinds == ["glob"]:
        return column(sorted(files.glob(argument)))
    if kinds == ["lines"]:
        return column(split_lines(files.read(argument)))
    return _from_csv(key, files.read(argument), argument)


def _from_csv(key: str, text: str, path: str) -> Axis:
    names, rows = parse_csv(text, path)
    columns: list[list[str]] = [[] for _ in names]
    lines = array("l")
    for line, row in rows:
        lines.append(line)
        for values, cell in zip(columns, row, strict=True):
            values.append(cell)

    def warning(at: int, likeness: str) -> tuple[int, str]:
        shown = ",".join(column[at] for column in columns)[:100]
        return at, (
            f"{key}: line {lines[at]} of {path} ({shown}) looks like {likeness}, but is run like "
            "any other; remove it, or drop it with [[exclude]]"
        )

    odd = tuple(itertools.starmap(warning, itertools.islice(odd_rows(columns, names), 5)))
    return Axis(key, names, len(columns[0]), columns, odd_rows=odd)


def _from_tables(key: str, rows: list[Any]) -> Axis:
    if not all(isinstance(row, dict) and row for row in rows):
        raise Refused("mixes tables with other values; make every entry a table with keys")
    names = list(rows[0])
    for number, row in enumerate(rows, start=1):
        if odd := set(row) ^ set(names):
            raise Refused(f"tables 1 and {number} differ in {min(odd)!r}; give all the same keys")
    return Axis(key, names, len(rows), [[as_value(row[name]) for row in rows] for name in names])


def _from_range(key: str, name: str, ends: object) -> Axis:
    if not (
        isinstance(ends, list)
        and len(ends) in (2, 3)
        and all(type(end) is int or (isinstance(end, float) and math.isfinite(end)) for end in ends)
    ):
        raise Refused("write `range = [first, last]` or `[first, last, step]`, with numbers")
    first, last, step = (Decimal(repr(end)) for end in [*ends, 1][:3])
    if not step:
        raise Refused("the range's step is 0; give another")
    if (last - first) * step < 0:
        return Axis(key, [name], 0)
    size = math.floor((last - first) / step) + 1
    if size > MAX_ITEMS:
        raise Refused(f"has more values than the limit of {MAX_ITEMS:,} items; narrow the range")
    return Axis(key, [name], size, first=str(first), step=str(step))


def _refuse_repeats(axis: Axis) -> None:
    """A repeated point would share one cache entry, and so count one sample twice."""
    seen: set[str] = set()
    for row in zip(*axis.columns, strict=True):
        text = "\0".join(map(as_text, row))
        if text in seen:
            shown = text.replace("\0", ", ")[:200]
            raise Refused(f"has {shown!r} twice; remove one (to run it again, use `repetitions`)")
        seen.add(text)
