"""A sweep's history and changes, as users see them."""

from collections.abc import Iterator

from sweepd.analysis.summary import median, relative_change, summarise
from sweepd.engine.runs.history_limit import MAX_SERIES_OF_A_BATCH
from sweepd.model.base.errors import NotFound, suggestion
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, label
from sweepd.model.history.series import Found, MachineChange, Point, Series, Suspect
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import Selector
from sweepd.store import build_labels, history, suspects
from sweepd.store.database import Database

MAX_POINTS = 200_000
"""The limit on all series of one reply, so that a wide sweep shows fewer builds of each."""


def known_series(db: Database, sweep: str) -> dict[int, Series]:
    if series := history.all_series(db, sweep):
        return series
    others = history.sweeps(db)
    fix = f"; {suggestion(sweep, others[:200])}" if others else ""
    raise NotFound(
        f"{sweep!r} has no history, which comes from `import` and from runs that measure something "
        f"afresh. A batch job with over {MAX_SERIES_OF_A_BATCH:,} series (three for each item) "
        f"keeps none, unless you raise history.max_series{fix}"
    )


def history_view(db: Database, sweep: str, limit: int, metric: str | None = None) -> Json:
    """`series` is an iterator, and `build_labels` is filled once that has been read to its end."""
    every = known_series(db, sweep)
    wanted = {n: each for n, each in every.items() if metric is None or _is_named(each, metric)}
    if not wanted:
        names = {each.name for each in every.values()}
        raise NotFound(f"{sweep!r} has no metric {metric!r}; {suggestion(metric or '', names)}")
    changes: dict[int, list[Json]] = {}
    for found in history.changes(db, sweep):
        changes.setdefault(found.series_id, []).append(change_view(found))
    limit = max(1, min(limit, MAX_POINTS // len(wanted)))
    off = suspects.open_in(db, sweep)
    labels: dict[str, Json] = {}

    def shown() -> Iterator[Json]:
        seen: set[str] = set()
        for number in sorted(wanted, key=lambda n: (not wanted[n].judged, not wanted[n].watched)):
            view = _series_view(db, number, series := wanted[number], limit)
            seen.update(point["build"] for point in [*view["points"], view["reference"]] if point)
            doubts = [suspect_view(series, off[number])] if number in off else []
            yield view | {"changes": changes.get(number, []), "suspects": doubts}
        labels.update(build_labels.of(db, seen))

    return {"sweep": sweep, "limit": limit, "series": shown(), "build_labels": labels}


def _is_named(series: Series, metric: str) -> bool:
    return Selector.parse(metric).matches(Metric(series.name, 0, "", None, series.labels))


def _series_view(db: Database, number: int, series: Series, limit: int) -> Json:
    points = history.points(db, series.sweep, number, limit)
    reference = None
    if start := history.reference_point(db, series.sweep, number):
        level = median(start.values)
        change = relative_change(level, median(points[-1].values))
        reference = {"build": start.build, "median": level, "change": change}
    return series_title(series) | {
        "judged": series.judged,
        "watched": series.watched,
        "points": list(map(_point_view, points)),
        "reference": reference,
    }


def _point_view(point: Point) -> Json:
    machine = point.machine._asdict() if point.machine else None
    return {"build": point.build, "runs": point.runs, "machine": machine, **summarise(point.values)}


def _machine_change_view(change: MachineChange | None) -> Json | None:
    return {"before": change.before._asdict(), "after": change.after._asdict()} if change else None


def suspect_view(series: Series, suspect: Suspect) -> Json:
    return {
        **{key: getattr(suspect, key) for key in ("build", "good", "before", "after")},
        "change": relative_change(suspect.before, suspect.after),
        "verdict": series.verdict(suspect.after > suspect.before),
        "machine_change": _machine_change_view(suspect.machine_change),
    }


def series_title(series: Series) -> Json:
    return {
        "metric": series.metric,
        "name": series.name,
        "labels": series.labels,
        "params": series.params,
        "executor": series.executor,
        "set": series.settings,
        "unit": series.unit,
        "better": series.better,
    }


def changes_view(db: Database, sweep: str) -> list[Json]:
    known_series(db, sweep)
    return [change_view(found) for found in history.changes(db, sweep)]


def change_view(found: Found) -> Json:
    change = found.change
    return {
        "sweep": found.series.sweep,
        "build": change.build,
        "build_labels": dict(found.build_labels),
        **series_title(found.series),
        "change": relative_change(change.before, change.after),
        "verdict": found.verdict,
        **{
            key: getattr(change, key)
            for key in ("accepted", "kind", "before", "after", "run", "confirmed", "culprit")
        },
        "profile": change.profile,
        "since": change.since,
        "good": found.good,
        "suite": change.suite,
        "machine_change": _machine_change_view(change.machine_change),
    }


def severity(series: Series, before: float, after: float) -> tuple[bool, bool, float]:
    """Return a sort key by which regressions, judged metrics and large changes rank highest."""
    change = relative_change(before, after)
    is_worse = series.verdict(after > before) == "worse"
    return is_worse, series.judged, float("inf") if change is None else abs(change)


def series_label(series: Series) -> str:
    return " ".join(filter(None, [series.metric, label({**series.settings, **series.params})]))


def change_size(found: Found) -> str:
    change, unit = found.change, found.series.unit
    ratio = relative_change(change.before, change.after)
    before, after = (format_quantity(level, unit) for level in (change.before, change.after))
    return f"{before} to {after}" + ("" if ratio is None else f", {ratio:+.1%}")


def change_place(found: Found) -> str:
    """Say where a change happened, to follow "got worse". Unmeasured builds make it a range."""
    change, build = found.change, found.label_of(found.change.build)
    if change.kind == "creep":
        return f"by {build}"
    if found.good and not change.culprit:
        return f"between {found.label_of(found.good)} and {build}"
    return f"at {build}"


def change_text(found: Found) -> str:
    """Describe a change in one sentence, for a report."""
    series, change = found.series, found.change
    how = f"{'crept' if change.kind == 'creep' else 'got'} {found.verdict} {change_place(found)}"
    text = f"{series.sweep}: {series_label(series)} {how} ({change_size(found)})"
    if change.suite:
        text += ", along with the rest of the suite"
    if moved := change.machine_change:
        text += f"; the machine changed there, from {moved.before} to {moved.after}"
    if change.culprit:
        return f"{text}; the culprit is {found.label_of(change.culprit)} (run {change.run})"
    if change.run:
        outcome = (
            "confirmed it, but named no commit" if change.confirmed else "could not confirm it"
        )
        return f"{text}; run {change.run} {outcome}"
    return text
