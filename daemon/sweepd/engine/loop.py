"""The engine: one thread, one writing connection, and a pass that does what is due.

Everything else only wakes the pass, so a lost or doubled wake-up costs time, never correctness.
A pass is one transaction. Work that it asks for starts after the commit, so intent is always
stored before the act. If a pass fails, memory is thrown away and rebuilt, as after a restart.
"""

import contextlib
import logging
import math
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from sweepd.engine.runs.state import LiveRun
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.context import Services
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.workers import Workers, describe
from sweepd.model.base.errors import Refused, SweepdError, TryLater
from sweepd.store import database

T = TypeVar("T")
D = TypeVar("D", bound="Duty")
log = logging.getLogger(__name__)

LONGEST_SLEEP_SECONDS = 10
CALL_TIMEOUT_SECONDS = 120


class Duty:
    """One thing that the pass looks after. All methods but `close` run inside a pass."""

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine

    def load(self) -> None:
        """Rebuild memory from the store: at the start, and after a pass was rolled back."""

    def advance(self) -> None:
        """Do what is due. Every pass calls this, so it must cost little when nothing is."""

    def run_ended(self, run: LiveRun) -> None:
        """In the transaction that gives a launched run its final phase."""

    def results_changed(self, run: int) -> None:
        """In the transaction in which `reparse` changes an ended run's metrics."""

    def settings_changed(self) -> None:
        """`engine.settings` is new."""

    def is_busy(self) -> bool:
        """Keeps a daemon that a command started from leaving."""
        return False

    def close(self) -> None:
        """The daemon is ending."""


class Engine:
    def __init__(self, settings: Settings, *, fires_triggers: bool = False) -> None:
        self.fires_triggers = fires_triggers
        self.db = database.open_for_writing(settings.state_dir)
        """For the pass alone. Other threads use `reader`."""
        self.workers = Workers(self.wake, self.wake_at)
        self.duties: list[Duty] = []
        self.runs: dict[int, LiveRun] = {}
        self.keys_in_flight: Counter[bytes] = Counter()
        self.paused = ""
        """Why nothing new may start, if so."""
        self.config_error = ""
        """Why the latest reload was refused, if it was."""
        self.problems: dict[str, str] = {}
        """What an operator must see to, by topic. Any thread may add one."""
        self.passes = 0
        self._good_pass_at = time.monotonic()
        self.woken_batches: deque[tuple[str, str | None]] = deque()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._woken = threading.Event()
        self._passed = threading.Condition()
        self._next_pass = math.inf
        self._blamed: Exception | None = None
        self._is_loaded = self.stopped = False
        key = database.fact(self.db, "signing_key", secrets.token_hex(32)).encode()
        self.services = Services(settings, Clock(), key, self._wake_batch)

    def apply_settings(self, new: Settings) -> None:
        """Inside a pass."""
        old = self.services.settings
        for run in self.runs.values():
            name = run.definition.executor
            was, now = old.executors.get(name), new.executors.get(name)
            if was and (now is None or now.type != was.type):
                raise Refused(f"executors.{name}: run {run.id} uses it; wait for it, or cancel it")
        self.services.reconfigure(new)
        for duty in self.duties:
            duty.settings_changed()

    def duty(self, kind: type[D]) -> D:
        return next(duty for duty in self.duties if isinstance(duty, kind))

    def wake(self) -> None:
        """From any thread."""
        self._woken.set()

    def _wake_batch(self, executor: str, batch: str | None) -> None:
        self.woken_batches.append((executor, batch))
        self.wake()

    def wake_at(self, monotonic_time: float) -> None:
        """Inside a pass, and good until the next: ask again in each one."""
        self._next_pass = min(self._next_pass, monotonic_time)

    def wake_in(self, seconds: float) -> None:
        self.wake_at(time.monotonic() + seconds)

    def call(self, action: Callable[[], T]) -> T:
        """From another thread: run `action` inside a pass, and return once that has committed.

        It may raise a `SweepdError`, which undoes its writes, but only before it changes memory.
        """
        future: Future[T] = Future()
        self._calls.append((action, future))
        self.wake()
        deadline = time.monotonic() + CALL_TIMEOUT_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                return future.result(timeout=0.5)
            if (self.stopped or time.monotonic() > deadline) and future.cancel():
                raise TryLater("the daemon is stopping, or is too busy; try again")

    def wait_for_pass(self, after: int, seconds: float) -> None:
        """From another thread: until `passes` is more than `after`."""
        with self._passed:
            self._passed.wait_for(lambda: self.passes > after or self.stopped, seconds)

    @contextlib.contextmanager
    def blaming(self, key: Hashable) -> Iterator[None]:
        """A fault inside makes `key` back off, so that it cannot fail every pass."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, database.DatabaseError) and error is not self._blamed:
                self._blamed = error  # only the innermost key is at fault
                self.workers.note_trouble(key, error, is_ours=True)
            raise
        self.workers.troubles.pop(key, None)

    def run_until_stopped(self, after_pass: Callable[[], None]) -> None:
        while not self.stopped:
            self._woken.clear()
            with self.services.meter.pass_seconds.time():
                self._one_pass()
            with self._passed:
                self.passes += 1
                self._passed.notify_all()
            after_pass()
            self._woken.wait(max(0, self._next_pass - time.monotonic()))

    def _one_pass(self) -> None:
        self._next_pass = time.monotonic() + LONGEST_SLEEP_SECONDS
        answers: list[tuple[Future[Any], Any]] = []
        try:
            with self.db.transaction():
                self._advance(answers)
        except Exception as error:
            log.error("a pass failed, and will be tried again: %s", describe(error), exc_info=True)
            for future, _ in answers:
                future.set_exception(TryLater(f"nothing was stored: {describe(error)}"))
            self.workers.forget()
            self._is_loaded = False
            time.sleep(0.5)
            self.wake()
            return
        self._good_pass_at = time.monotonic()
        self.workers.launch()
        for future, answer in answers:
            if isinstance(answer, SweepdError):
                future.set_exception(answer)
            else:
                future.set_result(answer)

    def _advance(self, answers: list[tuple[Future[Any], Any]]) -> None:
        if not self._is_loaded:
            for duty in self.duties:
                duty.load()
            self._is_loaded = True
        self.workers.deliver()
        for _ in range(len(self._calls)):
            action, future = self._calls.popleft()
            if future.set_running_or_notify_cancel():
                answers.append((future, None))
                try:
                    with self.db.transaction():
                        answers[-1] = (future, action())
                except SweepdError as error:
                    answers[-1] = (future, error)
        for duty in self.duties:
            if self.workers.is_free(key := type(duty).__name__):
                with self.blaming(key):
                    duty.advance()
        for run in self.runs.values():
            run.save(self.db)

    def seconds_since_good_pass(self) -> float:
        return time.monotonic() - self._good_pass_at

    def stop(self) -> None:
        """From any thread."""
        self.stopped = True
        self.wake()

    def close(self) -> None:
        for duty in self.duties:
            duty.close()
        self.services.close()
        self.db.close()
