"""`plan`: what a run would do, and why each miss is one. It runs nothing."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.item_files import FOLDER_PART
from sweepd.engine.runs.items.cache_lookup import Keys, Lookup
from sweepd.engine.runs.steps.build_key import kept_name
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import InputScan
from sweepd.engine.services.source import Repository
from sweepd.engine.submit.validate import doubts
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Progress
from sweepd.model.run.sample import Planned, Round
from sweepd.model.sweep import cache_key
from sweepd.store import cache, runs
from sweepd.store.items import PAGE

RUNS_TO_SEARCH_FOR_PINS = 20
MAX_NAMES_SHOWN = 10
MAX_FILES_LISTED = 100


def plan(services: Services, definition: Definition, max_items: int) -> Json:
    """Every item is counted, and the first `max_items` are listed."""
    planned = definition.grid().next_round(0, ())
    assert isinstance(planned, Round)
    listed, hits = [], 0
    with _workdir(services, definition) as folder:
        planner = _Planner(services, definition, folder)
        rest = iter(() if definition.sweep.tune else planned.items)
        while chunk := list(itertools.islice(rest, PAGE)):
            for item, (is_hit, reason, changed) in zip(chunk, planner.judge(chunk), strict=True):
                hits += is_hit
                if item.offset < max_items:
                    shown = {
                        "index": item.offset,
                        "params": item.params,
                        "repetition": item.repetition,
                    }
                    listed.append(shown | {"cached": is_hit, "reason": reason, "changed": changed})
    total = 0 if definition.sweep.tune else planned.size
    return {
        "sweep": definition.file.name,
        "build": definition.options.build,
        "executor": definition.executor,
        "hosts": planner.hosts(),
        "counts": {"total": total, "cached": hits, "to_run": total - hits},
        "notes": [
            *definition.notices,
            *itertools.islice(doubts(definition), 5),
            *planner.notes,
            *planner.output_notes(),
        ],
        "items": sorted(listed, key=lambda item: item["index"]),
    }


@contextlib.contextmanager
def _workdir(services: Services, definition: Definition) -> Iterator[Path]:
    sweep, build = definition.sweep, definition.options.build
    if sweep.source and sweep.cache and build:
        with tempfile.TemporaryDirectory(dir=services.blobs.scratch) as scratch:
            repository = Repository(sweep.source, definition.folder, services.state_dir)
            repository.check_out(build, Path(scratch, "at"))
            yield Path(scratch, "at")
    else:
        yield definition.folder


class _Planner:
    def __init__(self, services: Services, definition: Definition, folder: Path) -> None:
        self._services, self._definition = services, definition
        self._tasks = TaskFactory(
            definition,
            lambda: services.backend(definition.executor),
            RunFolders(
                definition, folder, folder, functools.partial(kept_name, services, definition)
            ),
            services.state_dir,
        )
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
        for axis in definition.late_axes:
            self.notes[f"{axis.key} is read after `{axis.after}`, so no item is known yet"] = None

    def hosts(self) -> list[str]:
        definition = self._definition
        # An axis that a step has yet to make may fill a placeholder.
        for params in itertools.islice(
            () if definition.late_axes else definition.sample_points(), 1
        ):
            return list(self._tasks.template(params, definition.options.build).limits.hosts)
        return []

    def judge(self, chunk: list[Planned]) -> list[tuple[bool, str, list[str]]]:
        """For each item: whether it is a hit, why not, and the parts of its key that changed."""
        if not self._definition.sweep.cache:
            return [(False, "the cache is off", [])] * len(chunk)
        if self._definition.options.wants_new_results:
            return [(False, "--fresh", [])] * len(chunk)
        scan = InputScan(self._services.blobs.storage, hashes=True)
        maker = Keys(self._tasks, self._pins, scan, is_first_look=True)
        keyed = [self._key(maker, item) for item in chunk]
        statuses = Lookup(self._services, self._tasks).statuses([key for key, _ in keyed])
        judged = []
        for (key, fault), status in zip(keyed, statuses, strict=True):
            if key and not status.cached and not status.reason:
                judged.append((False, *self._explain(key, maker)))
            else:
                judged.append((status.cached, fault or status.reason, []))
        return judged

    def _key(self, maker: Keys, item: Planned) -> tuple[bytes | None, str]:
        pin_key = self._tasks.template(item.params, item.build).limits.pin_key
        if pin_key is not None:
            if pin_key not in self._pins:
                return None, "its image or packages have not been resolved before"
            if why := self._pins[pin_key]["unpinned"]:
                return None, f"the cache is not used: {why}"
            self.notes["tags are taken to mean what they did in the last run"] = None
        try:
            return maker.of(item.params, item.repetition, item.build), ""
        except Refused as error:
            return None, str(error)

    def _explain(self, key: bytes, maker: Keys) -> tuple[str, list[str]]:
        last = cache.last_parts(self._services.reader(), key[: cache_key.HALF])
        if last is None:
            return "no earlier result", []
        run, old = last
        changed = cache_key.changed_parts(old, maker.parts[key[cache_key.HALF :]])
        if FOLDER_PART in changed and (names := self._changed_files(old.get(FOLDER_PART))):
            changed = sorted({*changed, *(f"files.{name}" for name in names)} - {FOLDER_PART})
        return f"changed since run {run}: {_some_of(changed)}", changed

    def _find_changed_files(self, digest: str | None) -> list[str]:
        files = self._tasks.files
        if not (digest and files.keys_folder):
            return []
        return files.folder.changed_since(digest, files.apart_from_folder)[:MAX_FILES_LISTED]

    def output_notes(self) -> list[str]:
        outputs = self._tasks.files.outputs() if self._definition.sweep.cache else []
        if not outputs:
            return []
        return [
            f"taken for output, having changed only during runs: {_some_of(outputs)}; "
            "if items read such a file, list it in `inputs`"
        ]


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES_SHOWN:,} more" if len(names) > MAX_NAMES_SHOWN else ""
    return ", ".join(names[:MAX_NAMES_SHOWN]) + more
