"""Changes and suspects in words, for the terminal and the pages alike. They come as API replies."""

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
    """The build after which a step came, if builds were skipped and no culprit is known."""
    return None if change["culprit"] else change.get("good")


def is_open(change: Json) -> bool:
    return not change["accepted"] and change["confirmed"] is not False


def standing(changes: Iterable[Json], is_suspect: bool) -> str:
    """Of one series."""
    holds: set[str] = {change["verdict"] for change in changes if is_open(change)}
    holds.add("suspect" if is_suspect else "steady")
    return min(holds, key=STANDINGS.index)


def tally(standings: Iterable[str]) -> dict[str, int]:
    counts = Counter(standings)
    return {each: counts[each] for each in STANDINGS if counts[each]}


def findings(changes: Sequence[Json]) -> list[Json]:
    """The changes, each with its `subject`. Those of a whole suite are folded into one."""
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
    """The median of their sizes, and the state of one that was checked, if any was."""
    sizes = [each["change"] for each in changes if each["change"] is not None]
    lead = max(changes, key=lambda each: (bool(each["culprit"]), bool(each["run"])))
    title = {"metric": f"the whole suite ({len(changes)} series)", "params": {}}
    size = median(sizes) if sizes else None
    profile = next((each["profile"] for each in changes if each["profile"]), None)
    levels = {"change": size, "before": None, "after": None}
    return lead | levels | {"subject": subject(lead | title), "profile": profile}


def machine_move(entry: Json) -> str:
    """Of a change or a suspect. It is empty if the machine stayed the same."""
    if not (moved := entry["machine_change"]):
        return ""
    old, new = (Machine(**moved[side]) for side in ("before", "after"))
    return f"at {short(entry['build'], entry)} the machine changed from {old} to {new}"
