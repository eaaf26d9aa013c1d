"""Plays the engine's part towards one executor, with no store and no threads."""

import contextlib
import json
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    NotFound,
    Observation,
    Shape,
    Storage,
    Task,
    TryLater,
)

T = TypeVar("T")
PATIENCE_SECONDS = 240


class MemoryStorage(Storage):
    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def put(self, key: str, source: Path) -> None:
        self._files[key] = source.read_bytes()

    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        if key not in self._files:
            raise NotFound(f"{self.uri(key)} is gone")
        yield self._files[key][offset:]

    def size(self, key: str) -> int | None:
        return len(self._files[key]) if key in self._files else None

    def delete(self, key: str) -> None:
        self._files.pop(key, None)

    def uri(self, key: str) -> str:
        return f"memory:{key}"


def log_of(result: Observation) -> bytes:
    return result.log if isinstance(result.log, bytes) else result.log.read_bytes()


def eventually(attempt: Callable[[], T], good: Callable[[T], object] = lambda _: True) -> T:
    """Repeat through `TryLater` until the answer is good."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.02
    while True:
        try:
            if good(answer := attempt()):
                return answer
            last: object = answer
        except TryLater as error:
            last = error
        assert time.monotonic() < deadline, f"waited in vain; the last answer was {last!r}"
        time.sleep(pause)
        pause = min(2 * pause, 0.1)


class Driver:
    def __init__(
        self,
        make_executor: Callable[[ExecutorContext], Executor],
        context: ExecutorContext,
        folder: Path,
        shape_defaults: Mapping[str, Any],
    ) -> None:
        self._make, self.context, self.folder = make_executor, context, folder
        self._defaults = {"sweep": "contract", "folder": folder, "grace": 1.0, **shape_defaults}
        self._launches: list[Launch] = []
        self.executor = make_executor(context)

    def restart(self) -> None:
        self.executor = self._make(self.context)

    def shape(self, **fields: Any) -> Shape:
        return Shape(**self._defaults | fields)

    def prepare(self, *jobs: Sequence[Mapping[str, Any]], **shape_fields: Any) -> "Launch":
        """Prepare a batch. Each job is given as a list of the fields of its tasks."""
        shape = self.shape(items_per_job=max(map(len, jobs)), **shape_fields)
        limits, name = self.executor.check(shape), f"contract-{secrets.token_hex(6)}"
        pins = {}
        if limits.pin_key is not None:
            stop = threading.Event()
            pins = eventually(lambda: self.executor.pin(shape, f"{name}-pin", stop)).values
        positions = iter(range(sum(map(len, jobs))))
        tasks = [[self._task(next(positions), fields) for fields in job] for job in jobs]
        host = next(iter(limits.hosts), "")
        batch = Batch(
            name=name, run=1, shape=shape, jobs=tasks, width=len(jobs), pins=pins, host=host
        )
        self._launches.append(Launch(self, batch))
        return self._launches[-1]

    def run(self, *jobs: Sequence[Mapping[str, Any]], **shape_fields: Any) -> list[Observation]:
        launch = self.prepare(*jobs, **shape_fields)
        launch.submit()
        return launch.finish()

    def _task(self, position: int, fields: Mapping[str, Any]) -> Task:
        # Indexes differ from positions, so that an executor which confuses them is found out.
        defaults = {"index": 10**10 + 7 * position, "attempt": 0, "argv": [], "env": {}}
        return Task(position=position, **{**defaults, "workdir": self.folder, **fields})

    def tidy_up(self) -> None:
        for launch in self._launches:
            if not launch.released:
                if launch.pending:
                    with contextlib.suppress(AssertionError):
                        launch.cancel(range(len(launch.batch.jobs)))
                        launch.finish()
                launch.release()


class Launch:
    """One batch, and what the engine would have stored about it."""

    def __init__(self, driver: Driver, batch: Batch) -> None:
        self._driver, self.batch = driver, batch
        self.prepared = self.handle = _stored(eventually(lambda: driver.executor.prepare(batch)))
        self.pending = set(range(len(batch.tasks)))
        self.latest: dict[int, Observation] = {}
        self.released = False

    def submit(self) -> None:
        self.handle = _stored(
            eventually(lambda: self._driver.executor.submit(self.batch, self.handle))
        )

    def poll(self) -> None:
        pending = frozenset(self.pending)
        found, handle = self._driver.executor.poll(self.batch, self.handle, pending)
        self.handle = _stored(handle)
        for observation in found:
            assert observation.position in pending, "it reported a position that was not asked for"
            assert observation.position in self.pending, "it went on about a task after its end"
            assert (observation.outcome is not None) == (observation.state == "ended")
            self.latest[observation.position] = observation
            if observation.state in ("ended", "skipped"):
                self.pending.remove(observation.position)

    def poll_until(self, condition: Callable[[], object]) -> None:
        eventually(self.poll, lambda _: condition())

    def finish(self) -> list[Observation]:
        self.poll_until(lambda: not self.pending)
        return [self.latest[position] for position in sorted(self.latest)]

    def forget_results(self) -> None:
        """Forget every result, as if the daemon had died before recording them."""
        self.pending, self.latest = set(range(len(self.batch.tasks))), {}

    def log(self, position: int, offset: int = 0) -> bytes:
        executor = self._driver.executor
        return eventually(lambda: b"".join(executor.log(self.batch, self.handle, position, offset)))

    def cancel(self, jobs: Collection[int]) -> None:
        self.handle = _stored(
            eventually(lambda: self._driver.executor.cancel(self.batch, self.handle, jobs))
        )

    def release(self) -> None:
        eventually(lambda: self._driver.executor.release(self.batch, self.handle))
        self.released = True


def _stored(handle: Handle) -> Handle:
    copy: Handle = json.loads(json.dumps(handle))
    return copy
