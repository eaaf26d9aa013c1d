"""`plan`: what a run would do, and why each miss is one. It runs nothing."""

import contextlib
import copy
import functools
import itertools
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from sweepd.analysis.phrases import some
from sweepd.engine.runs.context import RunContext, StageContext
from sweepd.engine.runs.expansion import new_rows
from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.item_files import FOLDER_PART
from sweepd.engine.runs.needs import Needs, Upstream, Upstreams
from sweepd.engine.runs.pauses import AwaitsSteps, Pause, Reading
from sweepd.engine.runs.reuse import CachedResults, Decision, Order
from sweepd.engine.runs.rounds import Planner
from sweepd.engine.runs.steps.builds import kept_name
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.context import Services
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.engine.services.source import Repository
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.engine.submit.validate import doubts
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import Stage, index_of, plan_stages
from sweepd.model.run.progress import Progress
from sweepd.model.run.sample import Conclusion, Planned, Round
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.suite import BENCHMARK_AXIS
from sweepd.store import cache, items, runs
from sweepd.store.items import ItemStatus

RUNS_TO_SEARCH_FOR_PINS = 20
MAX_NAMES_SHOWN = 10
MAX_FILES_LISTED = 100


def plan(services: Services, definition: Definition, max_items: int) -> Json:
    """Counts every item, and lists the first `max_items` of each stage.

    The items are planned and looked up by the code that a run uses, but their rows are put in a
    scratch table. A stage that needs only cache hits can so be planned like any other.
    """
    stages, listed, shown, hosts = plan_stages(definition), [], [], list[str]()
    notes = dict.fromkeys([*definition.notices, *itertools.islice(doubts(definition), 5)])
    with _workdir(services, definition) as folder, items.scratch_table(services.state_dir) as db:
        services = copy.copy(services)
        services.reader = lambda: db  # type: ignore[method-assign]
        folders = _PlannedFolders(services, definition, folder)
        sweep_folder = SweepFolder(services.state_dir, definition, None)
        run = RunContext(services, 0, "", definition, folders, sweep_folder, threading.Event())
        upstreams: Upstreams = {}
        for stage in stages.values():
            planner = _StagePlan(run, stage, upstreams)
            is_needed = any(stage.name in later.needs for later in stages.values())
            listed += planner.list_items(max_items, keeps_rows=is_needed)
            shown.append(planner.summary())
            notes |= dict.fromkeys(planner.all_notes())
            hosts = hosts or planner.hosts()
    return {
        "sweep": definition.file.name,
        "build": definition.options.build,
        "executor": definition.executor,
        "hosts": hosts,
        "counts": {key: sum(each["counts"][key] for each in shown) for key in shown[0]["counts"]},
        "stages": shown,
        "notes": list(notes),
        "items": listed,
    }


@contextlib.contextmanager
def _workdir(services: Services, definition: Definition) -> Iterator[Path]:
    sweep, build = definition.sweep, definition.options.build
    is_cached = any(each.cache for each in (sweep, *sweep.stages.values()))
    if sweep.source and is_cached and build:
        with tempfile.TemporaryDirectory(dir=services.blobs.scratch) as scratch:
            repository = Repository(sweep.source, definition.folder, services.state_dir)
            repository.check_out(build, Path(scratch, "at"))
            yield Path(scratch, "at")
    else:
        yield definition.folder


class _PlannedFolders(RunFolders):
    """Leads to the kept builds that a run would take copies of."""

    def __init__(self, services: Services, definition: Definition, folder: Path) -> None:
        super().__init__(definition, folder, folder)
        self._state_dir = services.state_dir
        self._find_kept = functools.cache(functools.partial(kept_name, services, definition))

    def kept_name(self, variant: Variant) -> str:
        return self._find_kept(variant)

    def built(self, variant: Variant) -> Path:
        name = self.kept_name(variant)
        return KeptBuild(self._state_dir, name).built if name else super().built(variant)


class _StagePlan:
    def __init__(self, run: RunContext, stage: Stage, upstreams: Upstreams) -> None:
        services, definition = run.services, stage.definition
        self._services, self._definition, self._upstreams = services, definition, upstreams
        self._tasks = TaskFactory(
            definition, lambda: services.backend(definition.executor), run.folders, run.sweep_folder
        )
        needs = Needs(services, run.id, stage, upstreams)
        self._stage, self._context = stage, StageContext(run, stage, self._tasks, needs)
        self._total = self._hits = 0
        if self._tasks.files.keys_folder:
            self._tasks.files.folder_digest()  # a folder that is too large refuses the whole plan
        self._changed_files = functools.cache(self._find_changed_files)
        self._pins: dict[str, Json] = {}
        for row in reversed(
            runs.newest(services.reader(), RUNS_TO_SEARCH_FOR_PINS, sweep=definition.file.name)
        ):
            self._pins |= Progress.model_validate_json(row["progress"]).pins
        self.notes: dict[str, None] = {}
        if definition.traits.is_adaptive:
            self.notes[f"[{definition.kind}] chooses its items as results arrive"] = None
        for step in ("build", "setup") if definition.sweep.cache else ():
            if getattr(definition.sweep.steps, step):
                self.notes[f"`{step}` was not run; if it changes inputs, hits will change too"] = (
                    None
                )

    def list_items(self, max_items: int, *, keeps_rows: bool) -> list[Json]:
        stage, listed = self._stage, []
        for order in self._orders():
            decision = self._decide(order)
            for item, key, status in zip(
                order.planned, decision.keys, decision.statuses, strict=True
            ):
                self._hits += status.cached
                if (index := index_of(order.first_id + item.offset)) < max_items:
                    shown = {"index": index, "params": item.params, "repetition": item.repetition}
                    reason, changed = self._why(item, key, status, decision)
                    shown |= {"cached": status.cached, "reason": reason, "changed": changed}
                    listed.append({"stage": stage.name, **shown})
            if keeps_rows:
                rows = new_rows(self._context, order, decision, first_turn=0)
                items.insert(self._services.reader(), 0, stage.name, 0, rows)
        return sorted(listed, key=lambda item: item["index"])

    def _orders(self) -> Iterator[Order]:
        """The stage's items as far as they can be known. Then notes if that was all of them."""
        stage, definition, build = self._stage, self._definition, self._definition.options.build
        if definition.sweep.tune:
            return
        is_known = all((name, build) in self._upstreams for name in stage.needs)
        planner, number = Planner(self._context, build, stage.first_id, as_grid=True), 0
        while is_known or not definition.late_axes:
            plan = planner.plan(number, first_id := stage.first_id + self._total)
            if isinstance(plan, Round):
                yield from (
                    Order(chunk, first_id, self._pins) for chunk in planner.chunks(iter(plan.items))
                )
                number, self._total = number + 1, self._total + plan.size
            elif isinstance(plan, Conclusion):
                if is_known and not definition.traits.is_adaptive:
                    ids = range(stage.first_id, first_id)
                    self._upstreams[stage.name, build] = Upstream(stage.name, ids, definition)
                return
            elif not (isinstance(plan, Reading) or self._has_kept_list(plan)):
                break
        for axis in definition.late_axes:
            key = ".".join([*definition.file.table, axis.key])
            note = f"{key} is read after `{axis.after}`, so no item is known yet"
            if definition.sweep.suite and key == BENCHMARK_AXIS:
                note = "benchmarks are listed when the build is made; run it once to see them here"
            self.notes[note] = None

    def _has_kept_list(self, pause: Pause) -> bool:
        """Whether the planner only waits for a suite's benchmarks, which kept builds can name."""
        definition = self._definition
        if not (definition.sweep.suite and isinstance(pause, AwaitsSteps)):
            return False
        is_kept = all(map(self._context.run.folders.kept_name, pause.variants))
        return is_kept and len(definition.late_axes) == 1 and not definition.options.rebuild

    def _decide(self, order: Order) -> Decision:
        build, count = self._definition.options.build, len(order.planned)
        if all((name, build) in self._upstreams for name in self._stage.needs):
            return CachedResults(self._context).decide(order)
        return Decision([None] * count, [ItemStatus("waiting")] * count)

    def summary(self) -> Json:
        counts = {"total": self._total, "cached": self._hits, "to_run": self._total - self._hits}
        stage, executor = self._stage, self._definition.executor
        return {"name": stage.name, "needs": stage.needs, "executor": executor, "counts": counts}

    def hosts(self) -> list[str]:
        definition = self._definition
        # An axis that a step has yet to make may fill a placeholder.
        for params in itertools.islice(
            () if definition.late_axes else definition.sample_points(), 1
        ):
            return list(self._tasks.template(params, definition.options.build).limits.hosts)
        return []

    def _why(
        self, item: Planned, key: bytes | None, status: ItemStatus, decision: Decision
    ) -> tuple[str, list[str]]:
        """Why an item is no hit, and the parts of its key that have changed."""
        if not self._definition.sweep.cache:
            return "the cache is off", []
        if self._definition.options.wants_new_results:
            return "--fresh", []
        if status.state == "waiting":
            return f"depends on what {', '.join(self._stage.needs)} will write", []
        if (pin_key := self._tasks.template(item.params, item.build).limits.pin_key) is not None:
            if pin_key not in self._pins:
                return "its image or packages have not been resolved before", []
            if why := self._pins[pin_key]["unpinned"]:
                return f"the cache is not used: {why}", []
            self.notes["tags are taken to mean what they did in the last run"] = None
        if key and not status.cached and not status.reason:
            return self._explain(key, decision)
        return status.reason, []

    def _explain(self, key: bytes, decision: Decision) -> tuple[str, list[str]]:
        last = cache.last_parts(self._services.reader(), key[: cache_key.HALF])
        if last is None:
            return "no earlier result", []
        run, old = last
        changed = cache_key.changed_parts(old, decision.parts[key[cache_key.HALF :]])
        if FOLDER_PART in changed and (names := self._changed_files(old.get(FOLDER_PART))):
            changed = sorted({*changed, *(f"files.{name}" for name in names)} - {FOLDER_PART})
        return f"changed since run {run}: {some(changed, MAX_NAMES_SHOWN)}", changed

    def _find_changed_files(self, digest: str | None) -> list[str]:
        files = self._tasks.files
        if not (digest and files.keys_folder):
            return []
        return files.folder.changed_since(digest, files.apart_from_folder)[:MAX_FILES_LISTED]

    def all_notes(self) -> list[str]:
        outputs = self._tasks.files.outputs() if self._definition.sweep.cache else []
        if not outputs:
            return list(self.notes)
        return [
            *self.notes,
            f"taken for output, having changed only during runs: {some(outputs, MAX_NAMES_SHOWN)}; "
            "if items read such a file, list it in `inputs`",
        ]
