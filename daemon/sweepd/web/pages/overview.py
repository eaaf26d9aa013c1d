"""The front page: what is running, each sweep's state, and the executors' health."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from starlette.responses import Response

from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.engine.watch.triggers import Armed, Triggers
from sweepd.model.base.values import Json
from sweepd.store import history, pages, runs
from sweepd.web.endpoints import Call
from sweepd.web.pages.rendering import render
from sweepd.web.status import describe_daemon

RUNS_LISTED = 20
MAX_SWEEPS, MAX_LIVE = 200, 100


@dataclass
class SweepState:
    name: str
    latest: int = 0
    """Its newest run, if it has one."""
    is_watched: bool = False
    is_busy: bool = False
    """A run of it is under way, which its triggers wait for."""
    has_triggers: bool = False
    errors: list[str] = field(default_factory=list)
    triggers: list[Armed] = field(default_factory=list)
    open_changes: Counter[str] = field(default_factory=Counter)
    """By verdict, with the suspects among them."""


def sweep_states(call: Call) -> dict[str, SweepState]:
    """Every sweep that has a run, a history, or a file in `sweeps_dir`."""
    states = {name: SweepState(name, run) for name, run in pages.latest_runs(call.db).items()}

    def state(name: str) -> SweepState:
        return states.setdefault(name, SweepState(name))

    for name in runs.sweeps_under_way(call.db):
        state(name).is_busy = True
    for name in history.sweeps(call.db):
        state(name)
    for entry in call.engine.reconciler(SweepsDir).entries:
        sweep = state(entry.name or Path(entry.path).stem)
        sweep.is_watched = True
        sweep.has_triggers |= bool(entry.sweep and entry.sweep.sweep.triggers)
        sweep.errors += [entry.error] if entry.error else []
    for armed in call.engine.reconciler(Triggers).armed.values():
        state(armed.key.sweep).triggers.append(armed)
    for name, counts in pages.standings(call.db).items():
        state(name).open_changes = counts
    return states


def run_listing(call: Call, sweep: str | None = None) -> Json:
    before = call.number("before", runs.MAX_ID)
    rows = runs.newest(call.db, RUNS_LISTED + 1, before, sweep)
    return {
        "runs": [runs.view(row) for row in rows[:RUNS_LISTED]],
        "has_more": len(rows) > RUNS_LISTED,
        "is_continued": before < runs.MAX_ID,
    }


def overview_page(call: Call) -> Response:
    db, engine = call.db, call.engine
    states = sorted(sweep_states(call).values(), key=lambda s: (not s.is_watched, -s.latest))
    shown = sorted(states[:MAX_SWEEPS], key=lambda state: state.name.casefold())
    live = pages.unfinished_runs(db, MAX_LIVE + 1)
    return render(
        "overview.html",
        daemon=describe_daemon(call),
        problems=engine.health_problems(),
        folder_error=engine.reconciler(SweepsDir).error,
        live=[runs.view(runs.get(db, run)) for run in live[:MAX_LIVE]],
        has_more_live=len(live) > MAX_LIVE,
        sweeps=[(s, runs.view(runs.get(db, s.latest)) if s.latest else None) for s in shown],
        hidden_sweeps=len(states) - len(shown),
        listing=run_listing(call),
    )
