"""Puts the API's changes and suspects into words, for the terminal and the pages alike."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from sweepd.analysis.phrases import percent, short
from sweepd.analysis.summary import median, relative_change
from sweepd.model.base.values import Json, Machine, label

MIN_POINTS = 3
"""A series with fewer builds is not searched for changes."""
STANDINGS = ("worse", "suspect", "better", "too new", "steady")
"""How a series can stand, most pressing first."""
_OUTLIER_FACTOR = 2
"""A change this many times the size of its suite's is more than what the suite shares."""


def subject(entry: Json) -> str:
    executor = f"on {entry['executor']}" if entry["executor"] != "local" else ""
    parts = [entry["metric"], label(entry["set"] | entry["params"]), executor]
    return " ".join(filter(None, parts))


def range_start(change: Json) -> str | None:
    """Return the build after which a step came, if builds were skipped and it has no culprit."""
    return None if change["culprit"] else change.get("good")


def is_open(change: Json) -> bool:
    return not change["accepted"] and change["confirmed"] is not False


def standing(changes: Iterable[Json], is_suspect: bool, builds: int = MIN_POINTS) -> str:
    """Say which of `STANDINGS` describes one series."""
    holds: set[str] = {change["verdict"] for change in changes if is_open(change)}
    if is_suspect:
        holds.add("suspect")
    holds.add("too new" if builds < MIN_POINTS else "steady")
    return min(holds, key=STANDINGS.index)


def size(change: float | None) -> str:
    """Format the size of a change or a suspect, which has none if it started from zero."""
    return "from zero" if change is None else percent(change)


def open_change(changes: Iterable[Json]) -> float | None:
    """Return what a series' open changes come to together, or None if they started from zero."""
    if not (steps := list(filter(is_open, changes))):
        return 0.0
    start = level = steps[0]["before"]
    for each in steps:
        level = level * each["after"] / each["before"] if each["before"] else each["after"]
    return relative_change(start, level)


def urgency(changes: Sequence[Json], suspects: Sequence[Json]) -> tuple[int, float]:
    """Return a sort key for a series, by which the worst standings and largest sizes are first."""
    word = standing(changes, bool(suspects))
    change = suspects[0]["change"] if word == "suspect" else open_change(changes)
    if word == "worse" and _is_undone(changes):
        change = 0
    return STANDINGS.index(word), -math.inf if change is None else -abs(change)


def verdict_text(changes: Sequence[Json], suspects: Sequence[Json]) -> str:
    """Say how a series stands, as in "+57.5% worse"."""
    word = standing(changes, bool(suspects))
    if word == "steady":
        return word
    if word == "worse" and _is_undone(changes):
        return "worse, then undone"
    return f"{size(suspects[0]['change'] if word == 'suspect' else open_change(changes))} {word}"


def _is_undone(changes: Sequence[Json]) -> bool:
    change = open_change(changes)
    return change is not None and change * (-1 if changes[0]["better"] == "higher" else 1) <= 0


def tally(standings: Iterable[str]) -> dict[str, int]:
    counts = Counter(standings)
    return {each: counts[each] for each in STANDINGS if counts[each]}


def findings(changes: Sequence[Json]) -> list[Json]:
    """Give each change its `subject`, and fold the changes of a whole suite into one."""
    groups: dict[object, list[Json]] = {}
    for at, change in enumerate(changes):
        shared = [change[key] for key in ("build", "executor", "verdict")]
        key = (*shared, label(change["set"]), is_open(change)) if change["suite"] else at
        groups.setdefault(key, []).append(change)
    return [finding for group in groups.values() for finding in _of_a_suite(group)]


def _of_a_suite(changes: Sequence[Json]) -> list[Json]:
    """Fold the changes that are about alike. Any that is far larger stays, and comes after them."""
    usual = _OUTLIER_FACTOR * median(list(map(_reach, changes))) if changes[1:] else math.inf
    alike = [each for each in changes if _reach(each) <= usual]
    apart = sorted((each for each in changes if _reach(each) > usual), key=_reach)
    if len(alike) < 2:
        return [each | {"subject": subject(each)} for each in changes]
    name = "the rest of the suite" if apart else "the whole suite"
    return [_folded(alike, name), *(each | {"subject": subject(each)} for each in apart)]


def _reach(change: Json) -> float:
    """Return a change's size on a log scale, on which doubling and halving are as large."""
    ratio = change["change"]
    return math.inf if ratio is None or ratio <= -1 else abs(math.log1p(ratio))


def _folded(changes: Sequence[Json], name: str) -> Json:
    """Make one change with the median size, and the state of a checked one if there is any."""
    sizes = [each["change"] for each in changes if each["change"] is not None]
    lead = max(changes, key=lambda each: (bool(each["culprit"]), bool(each["run"])))
    title = {"metric": f"{name} ({len(changes)} series)", "params": {}}
    profile = next((each["profile"] for each in changes if each["profile"]), None)
    levels = {"change": median(sizes) if sizes else None, "before": None, "after": None}
    return lead | levels | {"subject": subject(lead | title), "profile": profile}


def machine_move(entry: Json) -> str:
    """Say how the machine changed at a change or a suspect, or nothing if it did not."""
    if not (moved := entry["machine_change"]):
        return ""
    old, new = (Machine(**moved[side]) for side in ("before", "after"))
    return f"at {short(entry['build'], entry)} the machine changed from {old} to {new}"
