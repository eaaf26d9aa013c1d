"""The engine: one thread, one writing connection, and a pass that does what is due.

Everything else only wakes the pass, so a lost or doubled wake-up costs time, never correctness.
A pass is one transaction. Work that it asks for starts after the commit, so intent is always
stored before the act. If a pass fails, memory is thrown away and rebuilt, as after a restart.
"""

import contextlib
import hashlib
import hmac
import logging
import math
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from sweepd.engine.backends import Backend
from sweepd.engine.blobs import Blobs
from sweepd.engine.extraction import Extractor
from sweepd.engine.live import LiveRun
from sweepd.engine.meter import Meter
from sweepd.engine.settings import Settings
from sweepd.engine.workers import Workers, describe
from sweepd.model.errors import Refused, SweepdError, TryLater, suggestion
from sweepd.plugin import ExecutorContext, ProgressChannel
from sweepd.store import database
from sweepd.store.database import Database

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
        self.settings, self.fires_triggers = settings, fires_triggers
        self.state_dir = settings.state_dir
        self.db = database.open_for_writing(self.state_dir)
        """For the pass alone. Other threads use `reader`."""
        self._signing_key = database.fact(self.db, "signing_key", secrets.token_hex(32)).encode()
        self.meter = Meter()
        self.extractor = Extractor()
        self.workers = Workers(self.wake, self.wake_at)
        self.duties: list[Duty] = []
        self.runs: dict[int, LiveRun] = {}
        self.keys_in_flight: Counter[bytes] = Counter()
        self.paused = ""
        """Why nothing new may start, if so."""
        self.config_error = ""
        """Why the latest reload was refused, if it was."""
        self.passes = 0
        self._good_pass_at = time.monotonic()
        self.backends: dict[str, Backend] = {}
        self.woken_batches: deque[tuple[str, str | None]] = deque()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._readers = threading.local()
        self._woken = threading.Event()
        self._passed = threading.Condition()
        self._next_pass = math.inf
        self._blamed: Exception | None = None
        self._is_loaded = self.stopped = False
        self._connect(None)

    def _connect(self, old: Settings | None) -> None:
        """Make storage and executors, keeping those whose settings have not changed."""
        new = self.settings
        same_storage = old is not None and old.storage == new.storage
        storage = (
            self.blobs.storage
            if same_storage
            else new.storage.type.create(new.storage.config, self.state_dir)
        )
        self.blobs: Blobs = Blobs(storage, self.state_dir, new.inline_limit)
        previous, backends = self.backends, {}
        for name, choice in new.executors.items():
            if same_storage and name in previous and previous[name].choice == choice:
                backends[name] = previous[name]
                continue
            context = ExecutorContext(
                name=name,
                scratch=self.state_dir / "work" / name,
                storage=storage,
                wake=lambda batch, name=name: self._wake_batch(name, batch),  # type: ignore[misc]
                progress=self._progress_channel,
            )
            backends[name] = Backend(choice, context, self.meter.backend_errors.labels(name).inc)
        self.backends = backends
        for name, backend in previous.items():
            if backends.get(name) is not backend:
                backend.keep_watching(False)

    def apply_settings(self, new: Settings) -> None:
        """Inside a pass."""
        old = self.settings
        for run in self.runs.values():
            name = run.definition.executor
            was, now = old.executors.get(name), new.executors.get(name)
            if was and (now is None or now.type != was.type):
                raise Refused(f"executors.{name}: run {run.id} uses it; wait for it, or cancel it")
        self.settings = new
        self._connect(old)
        for duty in self.duties:
            duty.settings_changed()

    def backend(self, name: str) -> Backend:
        if name not in self.backends:
            raise Refused(f"the config has no executor {name!r}; {suggestion(name, self.backends)}")
        return self.backends[name]

    def duty(self, kind: type[D]) -> D:
        return next(duty for duty in self.duties if isinstance(duty, kind))

    def reader(self) -> Database:
        """This thread's connection, which sees what has been committed."""
        if not hasattr(self._readers, "db"):
            self._readers.db = Database(self.state_dir, writable=False)
        reader: Database = self._readers.db
        return reader

    def progress_token(self, batch: str, position: int) -> str:
        return hmac.new(
            self._signing_key, f"{batch}/{position}".encode(), hashlib.sha256
        ).hexdigest()

    def _progress_channel(self, batch: str, position: int) -> ProgressChannel | None:
        if not (url := self.settings.config.http.public_url):
            return None
        route = f"{url}/api/v1/progress/{batch}/{position}"
        return ProgressChannel(route, self.progress_token(batch, position))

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
            with self.meter.pass_seconds.time():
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
        for backend in self.backends.values():
            backend.keep_watching(False)
        self.extractor.close()
        self.db.close()
