"""A run's items as a grid of cells, whose number is bounded however large the run."""

from collections import Counter
from dataclasses import dataclass

from sweepd.model.base.values import OUTCOMES
from sweepd.store import pages
from sweepd.store.database import Database

MAX_CELLS = 1000
_FAILURES = [each for each in OUTCOMES if each not in ("succeeded", "cancelled")]
# A cell shows the first of these that it holds, so one failure among thousands is never hidden.
_GRAVEST_FIRST = [*_FAILURES, "running", "queued", "cancelled", "succeeded", "cached"]


@dataclass(frozen=True)
class Cell:
    first: int
    last: int
    outcome: str
    tip: str


@dataclass(frozen=True)
class ItemMap:
    cells: list[Cell]
    items_per_cell: int
    totals: dict[str, int]
    """By outcome, the gravest first."""


def item_map(db: Database, run: int, span: range, unmade: str) -> ItemMap:
    """Items of a large run get their rows by and by; until then they count as `unmade`."""
    step = _round_up(len(span) / MAX_CELLS)
    firsts = span[::step]
    cells, totals = [], Counter[str]()
    for first, counts in zip(firsts, pages.outcomes(db, run, firsts), strict=True):
        last = min(first + step, span.stop) - 1
        counts[unmade] += last - first + 1 - counts.total()
        totals.update(counts)
        held = _in_order(counts)
        outcome = next(iter(held))
        mix = ", ".join(f"{count:,} {name}" for name, count in held.items())
        tip = f"item {first}: {outcome}" if first == last else f"items {first}-{last}: {mix}"
        cells.append(Cell(first, last, outcome, tip))
    return ItemMap(cells, step, _in_order(totals))


def _in_order(counts: Counter[str]) -> dict[str, int]:
    return {name: counts[name] for name in _GRAVEST_FIRST if counts.get(name)}


def _round_up(least: float) -> int:
    sizes = (factor * int(10**power) for power in range(20) for factor in (1, 2, 5))
    return next(size for size in sizes if size >= least)
