"""A run's items on its page: a table, and a map whose size is bounded however large the run."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sweepd import api
from sweepd.model.base.values import FINAL_PHASES, OUTCOMES, Json, label
from sweepd.store import items, pages, runs
from sweepd.store.database import Database, Row
from sweepd.web.endpoints import Call
from sweepd.web.pages.rendering import holds, search_text

MAX_CELLS = 1000
ITEMS_LISTED, ITEMS_SAVED = 25, 500
_FAILURES = [each for each in OUTCOMES if each not in ("succeeded", "cancelled")]
# A cell shows the first of these that it holds, so one failure among thousands is never hidden.
_WORST_FIRST = [*_FAILURES, "running", "queued", "cancelled", "succeeded", "cached"]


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
    """By outcome, the worst first."""


def item_listing(call: Call, run: api.Run, stage: api.Stage, saved: bool) -> Json:
    """The map and the table of the items that the address picks, which are of one stage."""
    db, text = call.db, search_text(call)
    ids, total = runs.stage_ids(db, run["id"], stage["name"]), stage["counts"]["total"]
    end = max(total - 1, 0)
    first = call.number("first", 0, 0, end)
    span = range(total)[first : call.number("last", end, first, end) + 1]
    phase, flaky = call.phase(), bool(call.number("flaky", 0, 0, 1))
    after, limit = call.number("after", first - 1, -1), ITEMS_SAVED if saved else ITEMS_LISTED
    picked = ids[max(span.start, after + 1) : span.stop]
    if text:
        found = _search(db, run["id"], picked, text, phase, flaky=flaky)
        rows = list(itertools.islice(found, limit + 1))
    else:
        rows = items.page(db, run["id"], -1, limit + 1, phase, flaky=flaky, ids=picked)
    if saved and len(rows) > limit:
        failed = items.page(db, run["id"], -1, limit, "failed", ids=ids)
        rows = failed + [row for row in rows if row["state"] != "failed"]
    unmade = "cancelled" if stage["phase"] in FINAL_PHASES else "queued"
    views = items.views(db, run["id"], rows[:limit])
    return {
        "map": _item_map(db, run["id"], ids.start, span, unmade),
        "zoom": {"first": span[0], "last": span[-1]} if len(span) < total else {},
        "phase": phase,
        "flaky": 1 if flaky else None,
        "rows": [{**view, "role": row["role"]} for view, row in zip(views, rows, strict=False)],
        "has_more": total > limit if saved else len(rows) > limit,
        "is_continued": after >= first,
    }


def stage_to_show(call: Call, run: api.Run) -> api.Stage:
    """The stage that the address names, or else the one where the run failed or has got to.

    A search goes on to the other stages, if that one has no match.
    """
    db, stages, name = call.db, run["stages"], call.text("stage")
    named = runs.stage(db, run["id"], name).name
    wanted = [stage for stage in stages if stage["name"] == named]
    if name is None:
        failed = [stage for stage in stages if stage["counts"]["failed"]]
        wanted = failed + [stage for stage in stages if stage["phase"] not in FINAL_PHASES] + wanted
        if len(stages) > 1 and (text := search_text(call)):
            for stage in {each["name"]: each for each in wanted + stages}.values():
                ids = runs.stage_ids(db, run["id"], stage["name"])
                if next(_search(db, run["id"], ids, text, None, flaky=False), None):
                    return stage
    return wanted[0]


def _search(
    db: Database, run: int, ids: range, text: str, phase: str | None, *, flaky: bool
) -> Iterator[Row]:
    """Yield the items among `ids` that a search finds by their parameters."""
    after = -1
    while rows := items.page(db, run, after, items.PAGE, phase, flaky=flaky, ids=ids):
        yield from (row for row in rows if holds(label(json.loads(row["params"])), text))
        after = rows[-1]["idx"]


def _item_map(db: Database, run: int, first_id: int, span: range, unmade: str) -> ItemMap:
    """The map of a span of indexes. Items that have no row yet count as `unmade`."""
    step = _round_up(len(span) / MAX_CELLS)
    stretches = range(first_id + span.start, first_id + span.stop, step)
    cells, totals = [], Counter[str]()
    for first, counts in zip(span[::step], pages.outcomes(db, run, stretches), strict=True):
        last = min(first + step, span.stop) - 1
        counts[unmade] = counts.get(unmade, 0) + last - first + 1 - sum(counts.values())
        held = _in_order(counts)
        for name, count in held.items():
            totals[name] += count
        outcome = next(iter(held))
        mix = ", ".join(f"{count:,} {name}" for name, count in held.items())
        tip = f"item {first}: {outcome}" if first == last else f"items {first}-{last}: {mix}"
        cells.append(Cell(first, last, outcome, tip))
    return ItemMap(cells, step, _in_order(totals))


def _in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return {name: counts[name] for name in _WORST_FIRST if counts.get(name)}


def _round_up(minimum: float) -> int:
    sizes = (factor * int(10**power) for power in range(20) for factor in (1, 2, 5))
    return next(size for size in sizes if size >= minimum)
