"""Puts results into words, the same in a terminal and on a page."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import FINAL_PHASES, Json, Params, as_text, label
from sweepd.model.base.words import counted

# An interval that allows no change, and also one of this size, says nothing on that side.
_FAR = 0.5
_NEARLY_ALL_GONE = -0.99


class Sheet(NamedTuple):
    """A table of text, with lines that go below it."""

    header: list[str]
    rows: list[list[str]]
    figures: range
    """The columns that hold numbers."""
    lines: list[str]


def printable(text: str) -> str:
    """Spell out control characters, so that none can steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def quantity(value: float | None, unit: str, figures: int = 3) -> str:
    return "-" if value is None else format_quantity(value, unit, figures)


def telling_figures(values: Iterable[float | None], unit: str) -> int:
    """Return the fewest significant figures with which no two different values read alike."""
    distinct = {value for value in values if value is not None}
    # Whole numbers are exact to their last digit. Other values end in noise or rounding errors.
    most = 15 if all(value == int(value) for value in distinct) else 6
    apart = {n: len({quantity(value, unit, n) for value in distinct}) for n in range(3, most + 1)}
    return min(figures for figures, count in apart.items() if count == max(apart.values()))


def percent(change: float | None) -> str:
    return "-" if change is None else f"{change:+.1%}"


def share(size: float) -> str:
    """Format a share as a percentage with no sign, to about two figures."""
    if size >= 0.0995 or not size:
        return f"{size:.0%}"
    return f"{size:.1%}" if size >= 0.001 else f"{size:.3%}"


def rough_time(seconds: float) -> str:
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 90 else (1, "s")
    return f"{max(1, round(seconds / size))} {unit}"


def spending(budget: Json) -> str:
    return f"{budget['spent']:,} of at most {budget['limit']:,} {budget['unit']}"


def seconds_taken(work: Json) -> float | None:
    """Return how long a run, with its steps, or an attempt took, or has taken so far."""
    if not (began := work.get("began_at") or work["started_at"]):
        return None
    ended = work["updated_at"] if work.get("phase") in FINAL_PHASES else work.get("ended_at")
    end = datetime.fromisoformat(ended) if ended else datetime.now(UTC)
    return max(0.0, (end - datetime.fromisoformat(began)).total_seconds())


def some(names: Sequence[str], most: int = 3) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def interval(summary: Json, unit: str, figures: int = 3) -> str:
    low, high = (quantity(summary[end], unit, figures) for end in ("low", "high"))
    return "-" if summary["low"] is None else f"{low} to {high}"


def ratio_to_best(candidate: Json) -> str:
    """Format a ratio as `1.52× (1.48 to 1.57)`, without rounding a shown difference away."""
    ratio, low, high = map(candidate.get, ("ratio", "ratio_low", "ratio_high"))
    if ratio is None:
        return ""
    may_be_level = ratio == 1 or (low is not None and high is not None and low <= 1 <= high)
    telling = (n for n in range(2, 10) if may_be_level or round(ratio, n) not in (0, 1))
    places = next(telling, 2)
    ends = "" if low == high else f" ({low:,.{places}f} to {high:,.{places}f})"
    return f"{ratio:,.{places}f}×{ends}"


def namesakes(candidate: Json) -> list[Json]:
    """Return the benchmarks of a suite: the objective, then that metric under other labels."""
    own = [each for each in candidate["metrics"] if each["metric"] == candidate["objective"]]
    rest = (each for each in candidate["metrics"] if own and each is not own[0])
    return own + [each for each in rest if each["name"] == own[0]["name"]]


def ranked_alone(title: str, others: int) -> str:
    return f"Only {title} ranks, not the other {others:,}; `objective` can name another."


def no_best(workload: Json) -> str:
    if workload.get("too_many_candidates"):
        return "there are too many candidates to rank here; `results --format csv` ranks them all"
    return "no candidate has a full set of acceptable results"


def front_line(workload: Json, *, is_repeated: bool) -> str:
    """Say what a workload's front is, in words that follow a colon."""
    goals = " and ".join(f"{each['better']} {each['metric']}" for each in workload["objectives"])
    front = counted(len(workload["front"]), "candidate")
    line = f"{front} that no other beats on {goals} together"
    if not workload.get("remeasured", True):
        return f"{line}; it was not measured again, so its figures may be partly luck"
    if workload["tied"] and not is_repeated:
        return f"{line}; one sample each cannot show noise, so set `repetitions`"
    if tied := len(workload["tied"]):
        return f"{line}; {tied:,} tied, whose place the data cannot settle"
    return line


def objective_figures(candidate: Json) -> list[Json]:
    """Return the statistics of each of a candidate's several objectives, or none if any lacks."""
    by_title = {each["metric"]: each for each in candidate["metrics"]}
    titles = candidate["objectives"]
    return [by_title[title] for title in titles] if all(titles) else []


def trade_off(candidate: Json) -> str:
    figures = objective_figures(candidate)
    return ", ".join(f"{e['metric']} {quantity(e['median'], e['unit'])}" for e in figures)


def place(candidate: Json) -> tuple[float, float]:
    """Return a key that sorts candidates by rank, and those of a front by the first objective."""
    figures = objective_figures(candidate) if "on_front" in candidate else []
    sign = -1 if figures and figures[0]["better"] == "higher" else 1
    return candidate["rank"] or math.inf, sign * figures[0]["median"] if figures else 0


def tuning_lines(workload: Json) -> list[str]:
    """Say what the best settings gain over the baseline, and under which constraints."""
    lines = []
    if gain := workload.get("over_baseline"):
        change = gain["change"]
        size = f"{change:+.0%}" if abs(change) >= 0.1 else percent(change)
        verdict = "better than" if gain["is_better"] else "worse than" if change else "level with"
        line = f"{workload['objective']}: {size}, {verdict} the baseline"
        if gain["low"] is not None:
            line += f" (95% interval: {change_interval(gain)})"
            if change and gain["low"] <= 0 <= gain["high"]:
                line += ", which may be luck"
        if broken := gain["baseline_violates"]:
            line += f"; the baseline cannot win, as it violates {some(broken)}"
        lines.append(f"{line}.")
    limits = [
        f"{each['name']} {words} {quantity(each[end], each['unit'])}"
        for each in workload.get("constraints", ())
        for end, words in (("min", "at least"), ("max", "at most"))
        if each[end] is not None
    ]
    if limits:
        lines.append(f"Constraints: {', '.join(limits)}.")
    return lines


def trial_sheet(workload: Json, results: Json, most: int) -> Sheet:
    """Tabulate the best trials first, then those that broke a constraint or failed."""
    sign, unit = -1 if results["better"] == "higher" else 1, results["unit"] or ""
    every = sorted(
        workload["progress"],
        key=lambda t: (
            t["value"] is None,
            bool(t["failed"] or t["violates"]),
            t["rungs_left"],
            sign * (t["value"] or 0),
        ),
    )
    trials = every[:most]
    figures = telling_figures((trial["value"] for trial in trials), unit)
    others = [(each["metric"], each["unit"]) for each in workload.get("objectives", [])[1:]]
    others += [(m, c["unit"]) for c in workload.get("constraints", ()) for m in c["metrics"]][:3]
    limited = dict.fromkeys(others)
    rows = [
        [
            *(str(trial["trial"]), label(trial["params"]), quantity(trial["value"], unit, figures)),
            *(quantity(trial["medians"].get(title), own) for title, own in limited),
            ", ".join(trial_faults(trial)),
        ]
        for trial in trials
    ]
    header = ["trial", "settings", workload["objective"] or "objective"]
    header += [title for title, _ in limited]
    rest = f"{len(every) - most:,} more trials are not shown; `results --format csv` has them."
    return Sheet([*header, ""], rows, range(2, len(header)), [rest] if len(every) > most else [])


def trial_faults(trial: Json) -> list[str]:
    violations = [f"violates {name}" for name in trial["violates"]]
    return ["failed", *violations] if trial["failed"] else violations


def change_interval(entry: Json) -> str:
    return bounds(entry["low"], entry["high"]) or "-"


def telling_ends(low: float | None, high: float | None) -> tuple[float | None, float | None]:
    """Return the ends of a change's interval, with None for one too far out to say anything."""
    if (low is None or low <= 0) and (high is None or high >= 0):
        low = None if low is None or low <= -_FAR / (1 + _FAR) else low
        high = None if high is None or high >= _FAR else high
    elif low is not None and high is not None and low == -1 and high > _NEARLY_ALL_GONE:
        low = None
    return low, high


def bounds(low: float | None, high: float | None) -> str:
    """Format what an interval says of a change, which may be nothing."""
    low, high = telling_ends(low, high)
    if low is None:
        return "" if high is None else f"at most {percent(high)}"
    return f"at least {percent(low)}" if high is None else f"{percent(low)} to {percent(high)}"


def subject(metric: str, params: Params, joint: str = " ") -> str:
    """Name a metric at a point. The time of a suite's benchmark goes by the benchmark's name."""
    if "benchmark" not in params:
        return joint.join(filter(None, [metric, label(params)]))
    rest = label({name: value for name, value in params.items() if name != "benchmark"})
    figure = "" if metric == "time" else f"({metric})"
    return " ".join(filter(None, [as_text(params["benchmark"]), rest, figure]))


def told_apart(names: Iterable[str], width: int) -> dict[str, str]:
    """Shorten each name to `width`, keeping the part in which it differs from the likest other.

    Names that would still read alike are left whole.
    """
    ordered, short = sorted(set(names)), {}
    for place, name in enumerate(ordered):
        neighbours = ordered[max(0, place - 1) : place] + ordered[place + 1 : place + 2]
        differs = max((_shared_length(name, each) for each in neighbours), default=0)
        front = width // 4
        room = width - front - 1
        if len(name) <= width:
            short[name] = name
        elif differs < front or differs >= len(name) - room:
            short[name] = f"{name[:front]}…{name[-room:]}"
        else:
            start = max(front, differs - room // 2)
            short[name] = (
                f"{name[:front]}{'…' if start > front else ''}{name[start : start + room - 1]}…"
            )
    uses = Counter(short.values())
    return {name: text if uses[text] == 1 else name for name, text in short.items()}


def _shared_length(one: str, other: str) -> int:
    pairs = zip(one, other, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def short(build: str, reply: Json) -> str:
    return BuildLabel.of(build, reply).short


def tied_labels(workload: Json) -> set[str]:
    # Ties are told by label, because as parameters 1 and true would compare equal.
    leader = [workload["best"]] if workload.get("all_tied") else []
    return set(map(label, [*leader, *workload["tied"]]))


def standing(candidate: Json, tied: set[str]) -> str:
    if candidate["rank"] and label(candidate["params"]) in tied:
        return "tied"
    if candidate["rank"] != 1:
        return ""
    return "front" if "on_front" in candidate else "best"


def remarks(candidate: Json, tied: set[str]) -> list[str]:
    said = [standing(candidate, tied) if candidate["params"] else ""]
    if candidate.get("on_front") and said == ["tied"]:
        said = ["front", "tied"]
    said += ["baseline" if candidate.get("baseline") else ""]
    said += ["" if candidate.get("remeasured", True) else "not measured again"]
    said += [f"violates {name}" for name in candidate.get("violates", ())]
    said += [f"{candidate[kind]} {kind}" for kind in ("failed", "unfinished") if candidate[kind]]
    return list(filter(None, said))
