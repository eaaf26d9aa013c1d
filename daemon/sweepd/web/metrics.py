"""/metrics. It reads running totals, stored summaries and the runs under way, but no ended run."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path

from prometheus_client import Metric, generate_latest
from starlette.responses import Response

from sweepd import api
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.loop import Engine
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.reports.result_gauges import HELP
from sweepd.engine.reports.summaries import wait_for_summaries
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.engine.watch.triggers import Triggers
from sweepd.model.base.values import PHASES, Json
from sweepd.model.run.kinds import TRAITS
from sweepd.store import history, outbox, runs, summaries
from sweepd.web.endpoints import Call, Endpoint

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PATIENCE_SECONDS = 2
MAX_STAGE_LABELS = 100
MAX_AGE_LABELS = 100


def _family(name: str, description: str, samples: Iterable[tuple[dict[str, str], float]]) -> Metric:
    is_counter = name.endswith("_total")
    family = Metric(name.removesuffix("_total"), description, "counter" if is_counter else "gauge")
    for labels, value in samples:
        family.add_sample(name, labels, value)
    return family


def _single(name: str, description: str, value: float) -> Metric:
    return _family(name, description, [({}, value)])


def _by(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    return _family(name, description, (({label: key}, value) for key, value in values.items()))


class _Scrape:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._db = engine, engine.services.reader()

    def collect(self) -> Iterator[Metric]:
        yield from self._engine.services.meter.registry.collect()
        yield from self._work()
        under_way = [runs.view(row) for row in runs.under_way(self._db)]
        yield self._stages(under_way)
        yield from self._ages(under_way)
        yield from self._health()
        yield from self._deliveries()
        yield from self._results()

    def _work(self) -> Iterator[Metric]:
        totals = dict.fromkeys(PHASES, 0) | summaries.run_totals(self._db)
        items = summaries.item_totals(self._db).to_json()
        yield _by("sweepd_runs", "Stored runs.", "phase", {str(p): n for p, n in totals.items()})
        by_phase: dict[str, int] = {phase: items[phase] for phase in PHASES if phase in items}
        yield _by("sweepd_items", "Items of all stored runs.", "phase", by_phase)

    def _stages(self, under_way: list[api.Run]) -> Metric:
        """The items of the runs under way. Stages past the limit share one pair of empty labels."""
        totals: dict[tuple[str, str], Counter[str]] = {}
        for run in under_way:
            for stage in run["stages"]:
                key = (run["sweep"], stage["name"])
                if key not in totals and len(totals) >= MAX_STAGE_LABELS:
                    key = ("", "")
                totals.setdefault(key, Counter()).update(Json(stage["counts"]))
        samples = (
            ({"sweep": sweep, "stage": stage, "phase": phase}, counts[phase])
            for (sweep, stage), counts in totals.items()
            for phase in PHASES
            if phase in counts
        )
        return _family("sweepd_stage_items", "Items of the runs under way.", samples)

    def _ages(self, under_way: list[api.Run]) -> Iterator[Metric]:
        """The age of each sweep's oldest run of each kind, and the time that it usually takes."""
        now = self._engine.services.clock.time()
        work = [run for run in under_way if TRAITS[run["kind"]].is_reported]
        begun = {run["sweep"] for run in work if run["began_at"]}
        ages: dict[tuple[str, str], float] = {}
        for run in work:
            # The runs of a backfill wait their turn, which is no stall while one of them works.
            if run["began_at"] or run["sweep"] not in begun:
                since = datetime.fromisoformat(run["began_at"] or run["created_at"]).timestamp()
                key = (run["sweep"], run["kind"])
                ages[key] = max(ages.get(key, 0), now - since)
        oldest = sorted(ages.items(), key=lambda entry: -entry[1])[:MAX_AGE_LABELS]
        yield _family(
            "sweepd_run_age_seconds",
            "The age of the sweep's oldest run under way.",
            (({"sweep": sweep, "kind": kind}, age) for (sweep, kind), age in oldest),
        )
        yield _by(
            "sweepd_sweep_usual_seconds",
            "The longest of the sweep's latest successful runs.",
            "sweep",
            summaries.usual_seconds(self._db),
        )

    def _health(self) -> Iterator[Metric]:
        engine, folder = self._engine, self._engine.reconciler(SweepsDir)
        is_up = {name: not backend.error for name, backend in engine.services.backends.items()}
        yield _by("sweepd_backend_up", "0 if the latest call failed.", "executor", is_up)
        yield _family(
            "sweepd_host_up",
            "0 if the latest try to reach the host failed.",
            (
                ({"executor": name, "host": host}, not fault)
                for name, backend in engine.services.backends.items()
                for host, fault in backend.host_faults().items()
            ),
        )
        is_broken = bool(engine.config_error or folder.error)
        yield _single(
            "sweepd_config_broken",
            "1 if the last reload was refused, or sweeps_dir cannot be read.",
            is_broken,
        )
        files = {Path(entry.path).name: bool(entry.error) for entry in folder.entries}
        yield _by("sweepd_sweep_file_broken", "1 if the file was refused.", "file", files)
        failing: Counter[tuple[str, str]] = Counter()
        for key, armed in engine.reconciler(Triggers).armed.items():
            failing[key.sweep, key.type] |= bool(armed.error)
        yield _family(
            "sweepd_trigger_failing",
            "1 if the latest poll failed, or its run was refused.",
            (({"sweep": sweep, "type": kind}, value) for (sweep, kind), value in failing.items()),
        )
        is_paused = bool(engine.paused)
        yield _single("sweepd_dispatch_paused", "1 while the disk is nearly full.", is_paused)
        free = shutil.disk_usage(engine.services.state_dir).free
        yield _single("sweepd_disk_free_bytes", "Room on the state folder's disk.", free)

    def _deliveries(self) -> Iterator[Metric]:
        none = dict.fromkeys(self._engine.services.settings.reporters, 0)
        pending = none | outbox.pending(self._db)
        yield _by("sweepd_reports_pending", "Reports not yet delivered.", "reporter", pending)
        dropped = none | self._engine.reconciler(Outbox).dropped
        yield _by("sweepd_reports_dropped_total", "Reports given up on.", "reporter", dropped)
        posts = dict.fromkeys(self._engine.services.settings.forges, 0)
        posts |= outbox.pending(self._db, "forge")
        yield _by("sweepd_forge_posts_pending", "Statuses and comments unsent.", "forge", posts)
        watches = self._engine.reconciler(PullRequests).watches.items()
        queued = {sweep: len(watch.ledger.at("screening", "queued")) for sweep, watch in watches}
        yield _by("sweepd_pull_requests_queued", "Requests that await their run.", "sweep", queued)
        uploads = summaries.uploads_pending(self._db)
        yield _single("sweepd_uploads_pending", "Files that wait for storage.", uploads)

    def _results(self) -> Iterator[Metric]:
        families = {name: Metric(name, description, "gauge") for name, description in HELP.items()}
        for name, labels, value in summaries.latest_gauges(self._db):
            families[name].add_sample(name, labels, value)
        yield from families.values()
        shown = {latest.sweep for latest in summaries.all_latest(self._db)}
        changes = Counter(
            (found.series.sweep, found.verdict)
            for found in history.open_changes(self._db)
            if found.series.sweep in shown
        )
        yield _family(
            "sweepd_unaccepted_changes",
            "Changes in the sweep's history that no one has accepted.",
            (({"sweep": sweep, "verdict": way}, n) for (sweep, way), n in changes.items()),
        )


def metrics(call: Call) -> Response:
    """The daemon's health and each sweep's latest results, for Prometheus."""
    wait_for_summaries(call.engine, PATIENCE_SECONDS)
    wait_until_current(call.engine, PATIENCE_SECONDS)
    return Response(generate_latest(_Scrape(call.engine)), media_type=MEDIA_TYPE)


ENDPOINTS = [Endpoint("GET", "/metrics", metrics, access="scrape", media_type="text/plain")]
