"""The engine: one thread, one writing connection, and a pass that does what is due.

Everything else only wakes the pass, so a lost or doubled wake-up costs time, never correctness.
A pass is one transaction. Work that it asks for starts after the commit, so intent is always
stored before the act. A fault undoes only the fault boundary in which it happens. If the commit
itself fails, all memory is thrown away and rebuilt, as after a restart.
"""

import contextlib
import logging
import math
import secrets
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sweepd.engine.services.clock import Clock, backoff_seconds
from sweepd.engine.services.context import Services
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.workers import JobBoard, Pools, ThreadPools, Workers, describe
from sweepd.model.base.errors import TryLater
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Counts
from sweepd.store import database

T = TypeVar("T")
R = TypeVar("R", bound="Reconciler")
log = logging.getLogger(__name__)

MAX_SLEEP_SECONDS = 10
CALL_TIMEOUT_SECONDS = 120
FAILED_PASS_PAUSE_SECONDS = 0.5
STALL_SECONDS = 60
# Faults that are further apart than this are not taken for one that repeats.
FAULT_MEMORY_SECONDS = 120
FAULTS_THAT_REPEAT = 3


class FaultBoundary:
    """A part of the engine that fails alone: a reconciler, or one run.

    After a fault its writes are undone, its workers' results are dropped, and `reset` is called,
    which must forget whatever was derived from the store.
    """

    def __init__(
        self,
        engine: "Engine",
        name: str,
        reset: Callable[[], None],
        save: Callable[[], None] = lambda: None,
    ) -> None:
        self._engine, self.name, self._reset, self._save = engine, name, reset, save
        self.workers = Workers(engine.board, name, self.attempt)
        self.fault = ""
        """The description of the latest fault."""
        self._faults, self._faulted_at, self._resume_at = 0, -math.inf, -math.inf

    def attempt(self, action: Callable[[], None]) -> bool:
        """Run `action` inside a pass. Return False if it failed, and so was undone."""
        try:
            with self._engine.db.transaction():
                action()
                self._save()
        except Exception as error:
            self._engine.raise_if_fatal(error)
            self._note_fault(error)
            self.reset()
            return False
        return True

    def reset(self) -> None:
        self.workers.discard_results()
        self._reset()

    def _note_fault(self, error: Exception) -> None:
        now, last = self._engine.services.clock.monotonic(), self.fault
        self._faults, self._faulted_at, self.fault = self.faults + 1, now, describe(error)
        pause = backoff_seconds(self._faults, 0.1, 30)
        self._resume_at = now + pause
        self._engine.wake_in(pause)
        log.error("%s: %s", self.name, self.fault, exc_info=error if self.fault != last else None)

    @property
    def faults(self) -> int:
        """The number of faults that have followed closely on one another, up to now."""
        age = self._engine.services.clock.monotonic() - self._faulted_at
        return self._faults if age < FAULT_MEMORY_SECONDS else 0

    def is_backing_off(self) -> bool:
        if self._faults and (left := self._resume_at - self._engine.services.clock.monotonic()) > 0:
            self._engine.wake_in(left)
            return True
        return False


class Reconciler:
    """One thing that the pass looks after. All methods but `close` run inside a pass."""

    def __init__(self, engine: "Engine") -> None:
        self.engine, self.services, self.db = engine, engine.services, engine.db
        self.boundary = FaultBoundary(engine, type(self).__name__.lower(), self.unload)
        self.workers = self.boundary.workers
        self._is_loaded = False

    def take_turn(self) -> None:
        if not self._is_loaded:
            self.load()
            self._is_loaded = True
        self.advance()

    def unload(self) -> None:
        """Have `load` called again, since a rollback may have left memory ahead of the store."""
        self._is_loaded = False

    def load(self) -> None:
        """Rebuild memory from the store: at the start, and after `unload`."""

    def advance(self) -> None:
        """Do what is due. Every pass calls this, so it must cost little when nothing is."""

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        """React to a launched run's end, in the transaction that gives it its final phase."""

    def results_changed(self, run: int) -> None:
        """React to `reparse`, in the transaction in which it changes an ended run's metrics."""

    def check_settings(self, new: Settings) -> None:
        """Raise `Refused` if the new settings cannot be adopted now."""

    def settings_changed(self) -> None:
        """React to a reload, after which `services.settings` is new."""

    def is_busy(self) -> bool:
        """Say whether there is work that should keep an automatically started daemon alive."""
        return False

    def close(self) -> None:
        """Release what is held, since the daemon is ending."""


class Engine:
    """Owns the writing connection, and runs the passes in which the reconcilers take turns."""

    def __init__(
        self,
        settings: Settings,
        *,
        fires_triggers: bool = False,
        clock: Clock | None = None,
        pools: Pools | None = None,
    ) -> None:
        self.fires_triggers = fires_triggers
        self.db = database.open_for_writing(settings.state_dir)
        """The connection for passes alone. Other threads use `services.reader`."""
        self._clock = clock or Clock()
        key = database.fact(self.db, "signing_key", secrets.token_hex(32)).encode()
        self.services = Services(settings, self._clock, key, self._wake_batch)
        self.board = JobBoard(pools or ThreadPools(), self._clock, self)
        self.reconcilers: list[Reconciler] = []
        self.paused = ""
        """The reason why nothing new may start. It is empty while work may start."""
        self.config_error = ""
        """Why the latest reload was refused, if it was."""
        self.problems: dict[str, str] = {}
        """What an operator must see to, by topic. Any thread may add one."""
        self.woken_batches: deque[tuple[str, str | None]] = deque()
        self.passes = 0
        self.stopped = False
        self._good_pass_at = self._clock.monotonic()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._woken = threading.Event()
        self._passed = threading.Condition()
        self._next_pass = math.inf

    def reconciler(self, kind: type[R]) -> R:
        return next(reconciler for reconciler in self.reconcilers if isinstance(reconciler, kind))

    def apply_settings(self, new: Settings) -> None:
        """Adopt a reloaded config, unless a reconciler refuses it. Call this inside a pass."""
        for reconciler in self.reconcilers:
            reconciler.check_settings(new)
        self.services.reconfigure(new)
        for reconciler in self.reconcilers:
            reconciler.settings_changed()

    def wake(self) -> None:
        """Ask for a pass at once. Any thread may call this."""
        self._woken.set()

    def _wake_batch(self, executor: str, batch: str | None) -> None:
        self.woken_batches.append((executor, batch))
        self.wake()

    def wake_in(self, seconds: float) -> None:
        """Ask for a pass within `seconds`. The next pass forgets this, so ask in each one."""
        self._next_pass = min(self._next_pass, self._clock.monotonic() + seconds)

    def seconds_to_sleep(self) -> float:
        return 0 if self._woken.is_set() else max(0, self._next_pass - self._clock.monotonic())

    def call_soon(self, action: Callable[[], T]) -> Future[T]:
        """Run `action` inside the next pass. The future is settled once that has committed.

        The action may raise, which undoes its writes, but only before it has changed memory.
        """
        future: Future[T] = Future()
        self._calls.append((action, future))
        self.wake()
        return future

    def call(self, action: Callable[[], T]) -> T:
        """Run `action` inside the next pass, and wait for its result. Use another thread."""
        future, deadline = self.call_soon(action), self._clock.monotonic() + CALL_TIMEOUT_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                return future.result(timeout=0.5)
            if (self.stopped or self._clock.monotonic() > deadline) and future.cancel():
                raise TryLater("the daemon is stopping, or is too busy; try again")

    def wait_for_pass(self, after: int, seconds: float) -> None:
        """Block another thread until `passes` is more than `after`, or `seconds` are up."""
        with self._passed:
            self._passed.wait_for(lambda: self.passes > after or self.stopped, seconds)

    def wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        """Block another thread until the condition holds after a pass, or `seconds` are up."""
        deadline = self._clock.monotonic() + seconds
        while self._clock.monotonic() < deadline and not self.stopped:
            passes = self.passes
            if condition():
                return
            self.wait_for_pass(passes, deadline - self._clock.monotonic())

    def run_until_stopped(self, after_pass: Callable[[], None]) -> None:
        while not self.stopped:
            with self.services.meter.pass_seconds.time():
                is_good = self.run_pass()
            after_pass()
            if is_good:
                self._woken.wait(self.seconds_to_sleep())
            else:
                self._clock.sleep(FAILED_PASS_PAUSE_SECONDS)

    def run_pass(self) -> bool:
        """Run one pass, then start the work that it asked for. Return False if it failed."""
        self._woken.clear()
        self._next_pass = self._clock.monotonic() + MAX_SLEEP_SECONDS
        answers: dict[Future[Any], Any] = {}
        is_good = True
        try:
            with self.db.transaction():
                self._advance(answers)
        except Exception as error:
            log.error("a pass failed, and will be tried again: %s", describe(error), exc_info=True)
            self.note_damage(error)
            self.problems["pass"] = failure = f"nothing can be stored: {describe(error)}"
            answers, is_good = {future: TryLater(failure) for future in answers}, False
            for reconciler in self.reconcilers:
                reconciler.boundary.reset()
        else:
            self._good_pass_at = self._clock.monotonic()
            self.problems.pop("pass", None)
        self.board.launch()
        for future, answer in answers.items():
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
        with self._passed:
            self.passes += 1
            self._passed.notify_all()
        return is_good

    def _advance(self, answers: dict[Future[Any], Any]) -> None:
        self.board.deliver()
        for _ in range(len(self._calls)):
            action, future = self._calls.popleft()
            if future.set_running_or_notify_cancel():
                answers[future] = None
                try:
                    with self.db.transaction():
                        answers[future] = action()
                except Exception as error:
                    self.raise_if_fatal(error)
                    answers[future] = error
        for reconciler in self.reconcilers:
            if not reconciler.boundary.is_backing_off():
                reconciler.boundary.attempt(reconciler.take_turn)

    def raise_if_fatal(self, error: Exception) -> None:
        """An error of the database as a whole is no one's fault, and must fail the pass."""
        if self.db.is_unusable_after(error):
            raise error
        self.note_damage(error)

    def note_damage(self, error: Exception) -> str:
        """If the error shows damage to the database, record and return a message. Thread-safe."""
        if not database.is_damage(error):
            return ""
        said = self.problems["database"] = f"{self.db.path} is damaged ({error}); restore a backup"
        return said

    def health_problems(self) -> list[str]:
        """List what keeps the daemon from doing its job. Any thread may call this."""
        found = list(self.problems.copy().values())
        if self._clock.monotonic() - self._good_pass_at > STALL_SECONDS:
            found.append("the engine has not finished a pass for a minute; see the daemon's log")
        for boundary in (reconciler.boundary for reconciler in self.reconcilers):
            if boundary.faults >= FAULTS_THAT_REPEAT:
                found.append(f"{boundary.name} keeps failing: {boundary.fault}")
        return found

    def stop(self) -> None:
        """End the loop after the current pass. Any thread may call this."""
        self.stopped = True
        self.wake()

    def close(self) -> None:
        for reconciler in self.reconcilers:
            reconciler.close()
        self.services.close()
        self.db.close()
