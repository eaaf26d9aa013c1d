"""What a comparison's table leaves unsaid: rows that need explaining, and ways out of doubt."""

import math
from collections.abc import Iterator, Sequence

from sweepd.analysis.contrast import Contrast, Evidence
from sweepd.analysis.objective import metric_title
from sweepd.analysis.paired import fewest_pairs
from sweepd.analysis.phrases import percent, rough_time, share, some
from sweepd.analysis.rounds import TimeBudget
from sweepd.analysis.stand_ins import Guard
from sweepd.analysis.summary import median, relative_change
from sweepd.api._answers import WhyInTurn
from sweepd.model.base.values import label
from sweepd.model.metrics.measures import INSTRUCTIONS
from sweepd.model.sweep.search import PAIRS_LIMIT

_TIMES = ("cpu_time", "wall_time")
_WIDEST_USEFUL_TOLERANCE = 0.5
_WHY_IN_TURN: dict[WhyInTurn, str] = {
    "blind": "Time in turn decides{where}: it shows a change that the measure asked for misses.",
    "suspected": (
        "Time in turn suggests a slowdown{where} that the measure asked for misses, "
        "so it is judged too."
    ),
    "printed_time": (
        "Pairs ran in turn{where}, since a duet distorts the times and rates that a command prints."
    ),
    "not_in_duet": "Pairs ran in turn{where}, since a duet did not give the metric to be judged.",
    "coarse_clock": (
        "Pairs ran in turn{where}, and wall_time is judged, since this host counts CPU time in "
        "steps that are too coarse for so brief a command."
    ),
    "fixed_time": (
        "The command runs for a fixed time{where}, so its CPU time and instructions say nothing of "
        "its speed. Only a time or rate that it prints can be judged, from pairs in turn."
    ),
}


def qualifications(guard: Guard) -> Iterator[str]:
    """What anyone who reads the verdict must know, even if the comparison was cut short."""
    evidence = guard.evidence
    for why, sentence in _WHY_IN_TURN.items():
        if points := [label(params) for params, own in guard.reasons.values() if own == why]:
            yield sentence.format(where=f" for {some(points)}" if any(points) else "")
    if not all(each.can_move for each in evidence.judged):
        yield (
            "No pass: read the command's own figure with `parser` or a [metrics] rule, "
            "or give it a fixed amount of work."
        )
    if evidence.lost:
        yield f"No pass: the head no longer gives {_names(evidence.lost)}."
    if evidence.void_pairs:
        yield f"Pairs left out because a retry split them over two hosts: {evidence.void_pairs}."


def notes_on(
    guard: Guard, budget: TimeBudget, *, is_bisection: bool, is_duet: bool
) -> Iterator[str]:
    evidence = guard.evidence
    judged = [each for each in evidence.judged if each.pairs and each.can_move]
    yield from qualifications(guard)
    if undecided := [each for each in judged if each.verdict == "undecided"]:
        if any(each.verdict == "worse" for each in judged):
            yield f"Still undecided, and perhaps worse too: {_names(undecided)}."
        else:
            yield _pairs_lacking(undecided, budget)
            could_pass = not evidence.lost and all(each.can_move for each in evidence.judged)
            if could_pass and not is_bisection:
                yield from _tolerance_that_passes(judged)
            if not guard.reasons and evidence.host.may_only_compute:
                yield from _other_methods(evidence, undecided, is_duet)
    is_clocked = any(map(_is_clocked, judged))
    if is_clocked and (remark := evidence.host.remark(even_if_calm=bool(undecided))):
        yield remark
    if varied := [each for each in judged if each.varied]:
        yield f"Not exact, and so judged like any other metric: {_names(varied)}."
    yield from _instructions_beside_time(evidence)
    yield from _medians_that_mislead(judged)


def so_far(evidence: Evidence) -> str:
    """The metric that looks worst. Its interval holds however often it is looked at."""
    if not (judged := [each for each in evidence.judged if each.pairs]):
        return ""
    worst = max(judged, key=lambda each: (each.verdict == "worse", each.worse * each.test.centre()))
    change, low, high = worst.estimate()
    ends = "" if None in (low, high) else f" ({percent(low)} to {percent(high)})"
    among = f", the worst of {len(judged):,}" * (len(judged) > 1)
    return f" so far: {_name(worst)} {percent(change)}{ends}, {worst.verdict}{among}"


def _name(contrast: Contrast) -> str:
    where = f" for {label(contrast.params)}" if contrast.params else ""
    return metric_title(contrast.metric) + where


def _names(contrasts: Sequence[Contrast]) -> str:
    return some([_name(each) for each in contrasts])


def _pairs_lacking(undecided: Sequence[Contrast], budget: TimeBudget) -> str:
    start = f"Undecided: {'max_time' if budget.ran_out else 'max_pairs'} ran out"
    fewest = fewest_pairs(undecided[0].alpha)
    if any(len(each.pairs) < fewest for each in undecided):
        return f"{start} before the {fewest} pairs that a verdict takes."
    hardest = max(undecided, key=lambda each: each.more_pairs)
    start += f", and a pair's {_name(hardest)} varies by {share(hardest.spread)}."
    if len(hardest.pairs) + hardest.more_pairs > PAIRS_LIMIT:
        return f"{start} More pairs are unlikely to decide it."
    more = _rounded_up(hardest.more_pairs)
    time = f" ({rough_time(2 * more * budget.pace)})" if budget.pace else ""
    enough = min(_rounded_up(len(hardest.pairs) + 1.5 * more), PAIRS_LIMIT)
    flags = f"--max-pairs {enough}" + " and a longer --max-time" * budget.ran_out
    return f"{start} About {more:,} more pairs{time} may decide it; try {flags}."


def _rounded_up(count: float) -> int:
    """To one figure: a forecast deserves no more."""
    unit = int(10 ** math.floor(math.log10(max(count, 1))))
    return max(1, math.ceil(count / unit)) * unit


def _tolerance_that_passes(judged: Sequence[Contrast]) -> Iterator[str]:
    ends = [(each.worse, each.as_change(each.lone_test.edge(-each.worse))) for each in judged]
    widest = max(math.inf if end is None else worse * end for worse, end in ends)
    if widest < _WIDEST_USEFUL_TOLERANCE:
        enough = max(1, math.ceil(100 * widest))
        yield f"Nothing is more than {enough}% worse, so --tolerance {enough}% would pass."


def _other_methods(
    evidence: Evidence, undecided: Sequence[Contrast], is_duet: bool
) -> Iterator[str]:
    names = {each.metric.name for each in undecided}
    if not names <= set(_TIMES):
        return  # The whole process's cost need not move with a figure that the command prints.
    if any(each.has_moved(each.worse, each.lone_test) for each in undecided):
        return  # A steadier way that passed it would only be blind to the slowdown.
    if "wall_time" in names:
        cpu = [evidence.named(each.params, "cpu_time") for each in undecided]
        verdicts = {each.verdict if each else "undecided" for each in cpu}
        if "undecided" not in verdicts:
            found = " or ".join(sorted(verdicts))
            yield f"cpu_time, which leaves out waiting, is {found}; --metric cpu_time judges it."
            return
    steadier = "--metric instructions" if is_duet else "--duet or --metric instructions"
    yield (
        f"For a command that only computes, {steadier} is far steadier; "
        "sweepd noise shows what each way can detect here."
    )


def _is_clocked(contrast: Contrast) -> bool:
    metric = contrast.metric
    return metric.name != "cpu_time" and (metric.unit == "seconds" or metric.unit.endswith("/s"))


def _instructions_beside_time(evidence: Evidence) -> Iterator[str]:
    """The two can disagree, as a count is blind to caches and to what each instruction costs."""
    found: dict[str, list[Contrast]] = {}
    for count in evidence.contrasts:
        if count.metric.name == INSTRUCTIONS and count.pairs:
            times = filter(None, (evidence.named(count.params, name) for name in _TIMES))
            time = next((each for each in times if each.verdict != "undecided"), None)
            if time and count.verdict != "undecided" and time.verdict != count.verdict:
                said = f"{_amount(count, 'fewer', 'instructions')}, {_amount(time, 'less', 'time')}"
                found.setdefault(said.capitalize(), []).append(time)
    for said, contrasts in found.items():
        yield f"{said}: {_names(contrasts)}."


def _amount(contrast: Contrast, less: str, what: str) -> str:
    if contrast.verdict == "within":
        return f"{what} within the tolerance"
    return {"worse": "more", "better": less, "same": "same"}[contrast.verdict] + f" {what}"


def _medians_that_mislead(judged: Sequence[Contrast]) -> Iterator[str]:
    odd = []
    for each in judged:
        naive = relative_change(*(median([*side.values()]) for side in (each.base, each.head)))
        change, low, high = each.estimate()
        if naive is None or change is None or low is None or high is None:
            continue
        is_opposed = naive * change < 0 and each.verdict in ("worse", "better")
        if is_opposed or not low - 0.001 <= naive <= high + 0.001:
            odd.append(f"{_name(each)} ({percent(naive)}, not {percent(change)})")
    if odd:
        yield (
            f"The medians tell another story for {some(odd)}. They move with the machine's speed; "
            "the change is taken within pairs, where that cancels."
        )
