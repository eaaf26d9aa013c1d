"""Puts the API's changes and suspects into words, for the terminal and the pages alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sweepd.analysis.phrases import short
from sweepd.analysis.summary import median
from sweepd.model.base.values import Json, Machine, label

STANDINGS = ("worse", "suspect", "better", "steady")
"""How a series can stand, most pressing first."""


def subject(entry: Json) -> str:
    executor = f"on {entry['executor']}" if entry["executor"] != "local" else ""
    parts = [entry["metric"], label(entry["set"] | entry["params"]), executor]
    return " ".join(filter(None, parts))


def range_start(change: Json) -> str | None:
    """Return the build after which a step came, if builds were skipped and it has no culprit."""
    return None if change["culprit"] else change.get("good")


def is_open(change: Json) -> bool:
    return not change["accepted"] and change["confirmed"] is not False


def standing(changes: Iterable[Json], is_suspect: bool) -> str:
    """Say which of `STANDINGS` describes one series."""
    holds: set[str] = {change["verdict"] for change in changes if is_open(change)}
    holds.add("suspect" if is_suspect else "steady")
    return min(holds, key=STANDINGS.index)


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
    return [
        _folded(group) if group[1:] else group[0] | {"subject": subject(group[0])}
        for group in groups.values()
    ]


def _folded(changes: Sequence[Json]) -> Json:
    """Make one change with the median size, and the state of a checked one if there is any."""
    sizes = [each["change"] for each in changes if each["change"] is not None]
    lead = max(changes, key=lambda each: (bool(each["culprit"]), bool(each["run"])))
    title = {"metric": f"the whole suite ({len(changes)} series)", "params": {}}
    size = median(sizes) if sizes else None
    profile = next((each["profile"] for each in changes if each["profile"]), None)
    levels = {"change": size, "before": None, "after": None}
    return lead | levels | {"subject": subject(lead | title), "profile": profile}


def machine_move(entry: Json) -> str:
    """Say how the machine changed at a change or a suspect, or nothing if it did not."""
    if not (moved := entry["machine_change"]):
        return ""
    old, new = (Machine(**moved[side]) for side in ("before", "after"))
    return f"at {short(entry['build'], entry)} the machine changed from {old} to {new}"
