"""Rows that a spreadsheet adds to its data, and that are seldom meant to be run."""

import math
import re
from collections.abc import Iterator, Sequence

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
