"""A run's items as a grid of cells, whose number is bounded however large the run."""

from collections import Counter
from dataclasses import dataclass

from sweepd import api
from sweepd.model.base.values import FINAL_PHASES, OUTCOMES, Json
from sweepd.store import items, pages
from sweepd.store.database import Database
from sweepd.web.endpoints import Call

MAX_CELLS = 1000
ITEMS_LISTED, ITEMS_SAVED = 25, 500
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


def item_listing(call: Call, run: api.Run, saved: bool) -> Json:
    """Return the map and the table of the items that the address picks."""
    db, total = call.db, run["counts"]["total"]
    first = call.number("first", 0, 0, total - 1)
    span = range(first, call.number("last", total - 1, first, total - 1) + 1)
    phase, flaky = call.phase(), call.number("flaky", 0, 0, 1)
    after, limit = call.number("after", first - 1, -1), ITEMS_SAVED if saved else ITEMS_LISTED
    found = items.page(db, run["id"], after, limit + 1, phase, flaky=bool(flaky))
    rows = [row for row in found if row["idx"] in span]
    if saved and len(rows) > limit:
        failed = items.page(db, run["id"], -1, limit, "failed")
        rows = failed + [row for row in rows if row["state"] != "failed"]
    unmade = "cancelled" if run["phase"] in FINAL_PHASES else "queued"
    return {
        "map": item_map(db, run["id"], span, unmade),
        "zoom": {"first": span[0], "last": span[-1]} if len(span) < total else {},
        "phase": phase,
        "flaky": flaky or None,
        "rows": items.views(db, run["id"], rows[:limit]),
        "has_more": total > limit if saved else len(rows) > limit,
        "is_continued": after >= first,
    }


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
