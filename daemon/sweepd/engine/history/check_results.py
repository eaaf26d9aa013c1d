"""Carries what a check's runs found into the history. All of this is for a pass."""

import dataclasses
from typing import Any

from sweepd.analysis.history.tracking import Outcome, judge
from sweepd.analysis.profiles.wording import changed_functions
from sweepd.model.base.values import Json, as_text
from sweepd.model.history.series import Change, Check, Doubt, Series, Suspect
from sweepd.store import history, suspects
from sweepd.store.database import Database


def apply_comparison(db: Database, check: Check, answer: Json) -> list[int]:
    """Returns the series whose change is confirmed, the gravest first."""
    every, places = history.all_series(db, check.sweep), history.positions(db, check.sweep)
    good, bad = places.get(check.good), places.get(check.bad)
    culprit = check.bad if good is not None and bad == good + 1 else None
    measured = {
        _identity(each["params"], each["name"], each["labels"]): each
        for each in answer.get("comparisons", []) + answer.get("others", [])
    }
    confirmed, profile = [], _kept_profile(answer)
    for doubt in check.doubts:
        series = every[doubt.series]
        finding = _finding(series, doubt, measured)
        known = _change_measured(db, check, doubt, places)
        if finding == "confirmed":
            confirmed.append(doubt.series)
            new = known or Change(
                build=check.build,
                before=doubt.before,
                after=doubt.after,
                kind="creep" if check.since else "step",
                since=check.since,
            )
            if profile and _explains(profile, series, new):
                new, profile = dataclasses.replace(new, profile=profile), None
            _save(db, doubt.series, new, run=check.compare_run, confirmed=True, culprit=culprit)
        elif known:
            is_real = None if finding == "open" else False
            _save(db, doubt.series, known, run=check.compare_run, confirmed=is_real)
        if finding == "dismissed" and not check.since:
            suspect = Suspect(
                build=check.build, good=check.good, before=doubt.before, after=doubt.after
            )
            suspects.dismiss(db, doubt.series, suspect)
        history.mark_stale(db, doubt.series)
    return confirmed


def _kept_profile(answer: Json) -> Json | None:
    profile: Json | None = answer.get("profile")
    return profile and profile | {"functions": changed_functions(profile)}


def _explains(profile: Json, series: Series, change: Change) -> bool:
    is_its_point = _point(profile["params"]) == _point(series.params)
    return is_its_point and series.verdict(change.rises) == "worse"


def _point(params: Json) -> object:
    return frozenset((name, as_text(value)) for name, value in params.items())


def _identity(params: Json, name: str, labels: dict[str, str]) -> object:
    return _point(params), name, frozenset(labels.items())


def _finding(series: Series, doubt: Doubt, measured: dict[object, Json]) -> Outcome:
    """A comparison that lacks the series leaves the doubt open."""

    def judged(name: str, labels: dict[str, str]) -> Outcome:
        compared = measured.get(_identity(series.params, name, labels))
        return judge(doubt.before, doubt.after, compared, series.min_effect) if compared else "open"

    finding = judged(series.name, series.labels)
    # A duet says little of wall time. More CPU time bears a slowdown out, but the same does not
    # refute it.
    if finding == "open" and series.name == "wall_time" and judged("cpu_time", {}) == "confirmed":
        return "confirmed"
    return finding


def _change_measured(
    db: Database, check: Check, doubt: Doubt, places: dict[str, int | None]
) -> Change | None:
    """The one that the search has found for this doubt, if it has.

    It may have moved since the check began. A comparison says nothing of a step that does not
    lie between its builds, however near, so that one gets a check of its own.
    """
    good, bad = places.get(check.good), places.get(check.bad)
    spanned = range(good + 1, bad + 1) if good is not None and bad is not None else range(0)

    def is_new_between(change: Change) -> bool:
        is_settled = change.announced or change.run or change.withdrawn
        # Creep's build moves on with each result, so it is known by the span that it covers.
        at, start = places.get(change.build), places.get(change.since or "")
        overlaps = at is not None and start is not None and start < spanned.stop <= at + 1
        return not is_settled and (at in spanned or overlaps)

    def distance(change: Change) -> int:
        return abs((places.get(change.build) or 0) - (places.get(check.build) or 0))

    fitting = [
        change
        for change in history.changes_of_series(db, doubt.series)
        if change.rises == (doubt.after > doubt.before) and bool(change.since) == bool(check.since)
        if change.build == check.build or is_new_between(change)
    ]
    return min(fitting, key=distance, default=None)


def _save(db: Database, series: int, change: Change, **fields: Any) -> None:
    history.save_changes(db, series, [dataclasses.replace(change, withdrawn=False, **fields)])


def apply_bisection(db: Database, check: Check, answer: Json) -> None:
    """Only the series that was bisected gets the culprit, since the others may have another."""
    assert check.bisects is not None
    series, verdict = history.all_series(db, check.sweep)[check.bisects], answer.get("verdict")
    for change in history.changes_of_series(db, check.bisects):
        if change.run != check.compare_run:
            continue
        agrees = verdict == series.verdict(change.rises)
        # A bisect from before there were checks had no comparison before it.
        confirmed = change.confirmed or (None if verdict in (None, "undecided") else agrees)
        culprit = answer["culprit"] if agrees else None
        if agrees and (profile := _kept_profile(answer)):
            change = dataclasses.replace(change, profile=profile)
        _save(db, check.bisects, change, run=check.bisect_run, confirmed=confirmed, culprit=culprit)
