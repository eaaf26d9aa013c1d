"""Results put into words, the same in a terminal and on a page."""

from collections.abc import Sequence
from typing import NamedTuple

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, label


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    figures: range
    """The columns that hold numbers."""
    lines: list[str]


def quantity(value: float | None, unit: str) -> str:
    return "-" if value is None else format_quantity(value, unit)


def percent(change: float | None) -> str:
    return "-" if change is None else f"{change:+.1%}"


def share(size: float) -> str:
    """Unsigned, to about two figures."""
    return f"{size:.{0 if size >= 0.0995 or not size else 1 if size >= 0.001 else 3}%}"


def rough_time(seconds: float) -> str:
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 90 else (1, "s")
    return f"{max(1, round(seconds / size))} {unit}"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def interval(summary: Json, unit: str) -> str:
    low, high = summary["low"], summary["high"]
    return "-" if low is None else f"{quantity(low, unit)} to {quantity(high, unit)}"


def change_interval(entry: Json) -> str:
    low, high = entry["low"], entry["high"]
    return "-" if None in (low, high) else f"{percent(low)} to {percent(high)}"


def short(build: str, reply: Json) -> str:
    return BuildLabel.of(build, reply).short


def tied_labels(workload: Json) -> set[str]:
    # Ties are told by label, because as parameters 1 and true would compare equal.
    leader = [workload["best"]] if workload.get("all_tied") else []
    return set(map(label, [*leader, *workload["tied"]]))


def standing(candidate: Json, tied: set[str]) -> str:
    if candidate["rank"] and label(candidate["params"]) in tied:
        return "tied"
    return "best" if candidate["rank"] == 1 else ""


def remarks(candidate: Json, tied: set[str]) -> list[str]:
    said = [standing(candidate, tied) if candidate["params"] else ""]
    said += ["baseline" if candidate.get("baseline") else ""]
    said += ["" if candidate.get("remeasured", True) else "not measured again"]
    said += [f"violates {name}" for name in candidate.get("violates", ())]
    said += [f"{candidate[kind]} {kind}" for kind in ("failed", "unfinished") if candidate[kind]]
    return list(filter(None, said))


def comparison_entries(answer: Json) -> list[Json]:
    """Every metric of a comparison, each with a verdict, the gravest first."""
    entries = [
        *answer["comparisons"],
        *(each | {"verdict": "not judged"} for each in answer["others"]),
        *(each | {"verdict": kind} for kind in ("added", "missing") for each in answer[kind]),
    ]
    order = ["worse", "better", "missing", "added", "undecided", "within", "same", "not judged"]
    return sorted(entries, key=lambda entry: order.index(entry["verdict"]))


def comparison_caveats(answer: Json) -> list[str]:
    caveats = []
    if answer["failed_items"]:
        caveats.append(f"{answer['failed_items']} items failed, and their pairs are left out.")
    if (tolerance := answer.get("tolerance")) is not None:
        caveats.append(
            f"The tolerance is {100 * tolerance:g}%. A false within and a false worse each have a "
            "chance of at most 2.5%."
        )
    if answer["verdict"] == "undecided" and answer.get("passes"):
        caveats.append("It passes only because undecided is set to pass.")
    return [*answer.get("notes", ()), *caveats]
