"""Polls the triggers of watched sweeps, and stores each run together with its trigger's state."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import choose
from sweepd.engine.services.source import Repository
from sweepd.engine.services.workers import describe
from sweepd.engine.submit import admit
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.model.sweep.file import SweepFile
from sweepd.model.sweep.keys import TRIGGER_TYPE
from sweepd.plugin import Trigger, TriggerContext, TriggerPoll
from sweepd.store import runs, watched
from sweepd.store.watched import TriggerKey

if TYPE_CHECKING:
    from sweepd.engine.services.wakeups import Wakeups

log = logging.getLogger(__name__)

# Timers do not follow a clock that is set, or a machine that sleeps. This bounds the delay.
MAX_WAIT = timedelta(minutes=5)


@dataclass
class Armed:
    """One trigger of a watched sweep, and how its latest poll went."""

    key: TriggerKey
    file: SweepFile
    table: Json
    state_dir: Path
    error: str = ""
    failures: int = 0
    again_at: datetime | None = None

    @cached_property
    def trigger(self) -> Trigger:
        choice = choose(installed_plugins().triggers, self.table, self.file.path, "triggers")
        context = TriggerContext(
            sweep=self.file.name,
            folder=Path(self.file.path).parent,
            new_commits=self._new_commits if self.file.sweep.source else None,
        )
        trigger: Trigger = choice.type.create(choice.config, context)
        return trigger

    def _new_commits(self, since: str | None, limit: int) -> Sequence[str]:
        assert self.file.sweep.source
        repository = Repository(self.file.sweep.source, Path(self.file.path).parent, self.state_dir)
        repository.fetch()
        head = repository.resolve()
        return (
            repository.commits(head, since, limit) if since and repository.find(since) else [head]
        )


def _triggers_of(file: SweepFile) -> Iterator[tuple[TriggerKey, Json]]:
    seen: Counter[str] = Counter()
    for table in file.sweep.triggers:
        yield TriggerKey(file.name, table["type"], seen[table["type"]]), table
        seen[table["type"]] += 1


def _is_polled(key: TriggerKey) -> bool:
    """Pull requests are many runs at once, so they have a reconciler of their own."""
    return key.type != TRIGGER_TYPE


def _storable(polled: TriggerPoll) -> TriggerPoll:
    """Normalise a plugin's answer, so that a malformed one fails here and not inside a pass."""
    state = json.loads(json.dumps(dict(polled.state)))
    return replace(polled, state=state, again_at=polled.again_at.astimezone(UTC))


class Triggers(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.armed: dict[TriggerKey, Armed] = {}
        """The live triggers. A change makes a new dictionary, so other threads may read it."""
        self._armed_for: dict[str, SweepFile] | None = None
        self._due: dict[TriggerKey, None] = {}
        """The triggers to poll, in order of arrival, so that those of a sweep take turns."""

    @cached_property
    def _wakeups(self) -> "Wakeups[TriggerKey]":
        return self.services.clock.wakeups(self.engine.wake)

    @property
    def is_armed(self) -> bool:
        """Whether `armed` follows the folder yet. It never does if the daemon fires no triggers."""
        return self._armed_for is not None

    def load(self) -> None:
        self._armed_for = None
        self._due = dict.fromkeys(filter(_is_polled, self.armed))

    def advance(self) -> None:
        engine, sweeps = self.engine, self.engine.reconciler(SweepsDir).sweeps
        if not engine.fires_triggers or sweeps is None:
            return
        if sweeps is not self._armed_for:
            self._arm(sweeps)
        if not self.armed:
            return
        self._due |= dict.fromkeys(self._wakeups.take())
        under_way = self._under_way() if self._due else ()
        for key in list(self._due):
            if key not in self.armed or (
                key.sweep not in under_way and self._poll(self.armed[key])
            ):
                del self._due[key]

    def _under_way(self) -> set[str]:
        return runs.sweeps_under_way(self.db)

    def _arm(self, sweeps: dict[str, SweepFile]) -> None:
        old, armed = self.armed, {}
        for file in sweeps.values():
            for key, table in _triggers_of(file):
                if key in old and old[key].file == file:
                    armed[key] = old[key]
                else:
                    armed[key] = Armed(key, file, table, self.engine.services.state_dir)
                    if _is_polled(key):
                        self._due[key] = None
        for key in old.keys() - armed.keys():
            self._wakeups.forget(key)
        watched.keep_trigger_states(self.engine.db, armed)
        self.armed, self._armed_for = armed, sweeps

    def _poll(self, armed: Armed) -> bool:
        engine, wakeups = self.engine, self._wakeups

        def work() -> tuple[TriggerPoll, Definition | None] | str:
            try:
                wakeups.watch(armed.key, armed.trigger.folders())
                state = watched.trigger_state(engine.services.reader(), armed.key)
                polled = _storable(armed.trigger.poll(state, engine.services.clock.utc_now()))
                if not polled.firing:
                    return polled, None
                options = Options(build=polled.firing.build)
                return polled, admit.prepare(
                    engine.services, armed.file.text, armed.file.path, options
                )
            except Exception as error:
                return describe(error)

        def done(result: tuple[TriggerPoll, Definition | None] | str) -> None:
            if armed.key not in self.armed:
                wakeups.forget(armed.key)
            elif self.armed[armed.key] is not armed or armed.key.sweep in self._under_way():
                self._due[armed.key] = None
            elif isinstance(result, str):
                self._note_failure(armed, result)
            else:
                self._record(armed, *result)

        # A hung fetch must not hold up every sweep's clock, so each type has its own threads.
        key, pool = f"trigger of {armed.key.sweep}", f"triggers {armed.key.type}"
        return self.workers.start(key, work, done, pool=pool)

    def _record(self, armed: Armed, polled: TriggerPoll, definition: Definition | None) -> None:
        db = self.engine.db
        if polled.state != watched.trigger_state(db, armed.key):
            watched.save_trigger_state(db, armed.key, polled.state)
        if definition and polled.firing:
            origin = f"{armed.key.type} trigger: {polled.firing.reason}"
            run = admit.admit(self.engine, definition, origin)
            log.info("sweep %s: run %d started by its %s", armed.key.sweep, run, origin)
        armed.error, armed.failures, armed.again_at = "", 0, polled.again_at
        latest = self.services.clock.utc_now() + MAX_WAIT
        self._wakeups.mark_at(armed.key, min(polled.again_at, latest))

    def _note_failure(self, armed: Armed, error: str) -> None:
        if error != armed.error:
            log.error("sweep %s: its %s trigger failed: %s", armed.key.sweep, armed.key.type, error)
        armed.failures += 1
        pause = backoff_seconds(armed.failures, 1, MAX_WAIT.total_seconds())
        armed.error = error
        armed.again_at = self.services.clock.utc_now() + timedelta(seconds=pause)
        self._wakeups.mark_at(armed.key, armed.again_at)

    def close(self) -> None:
        if self.armed:
            self._wakeups.close()
