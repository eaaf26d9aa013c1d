"""Results put into words, the same in a terminal and on a page."""

import re

from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, label


def quantity(value: float | None, unit: str) -> str:
    return "-" if value is None else format_quantity(value, unit)


def percent(change: float | None) -> str:
    return "-" if change is None else f"{change:+.1%}"


def interval(summary: Json, unit: str) -> str:
    low, high = summary["low"], summary["high"]
    return "-" if low is None else f"{quantity(low, unit)} to {quantity(high, unit)}"


def change_interval(entry: Json) -> str:
    return "-" if entry["high"] is None else f"{percent(entry['low'])} to {percent(entry['high'])}"


def short(build: str) -> str:
    return build[:12] if re.fullmatch(r"[0-9a-f]{40,64}", build) else build


def tied_labels(workload: Json) -> set[str]:
    # Ties are told by label, because as parameters 1 and true would compare equal.
    return set(map(label, workload["tied"]))


def standing(candidate: Json, tied: set[str]) -> str:
    if candidate["rank"] == 1:
        return "best"
    return "tied" if candidate["rank"] and label(candidate["params"]) in tied else ""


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
    order = ["worse", "better", "missing", "added", "undecided", "same", "not judged"]
    return sorted(entries, key=lambda entry: order.index(entry["verdict"]))


def comparison_caveats(answer: Json) -> list[str]:
    caveats = []
    if answer["failed_items"]:
        caveats.append(f"{answer['failed_items']} items failed, and their pairs are left out.")
    if any(each["verdict"] == "undecided" for each in answer["comparisons"]):
        budget = "max_time" if answer.get("out_of_time") else "max_pairs"
        caveats.append(
            "Undecided: the budget ran out before the noise allowed a verdict. Raise "
            f"compare.{budget} or the metric's min_effect, or use a quieter machine."
        )
    elif answer["verdict"] == "undecided":
        caveats.append("Undecided: the head no longer gives a metric that is judged.")
    return caveats
