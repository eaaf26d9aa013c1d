"""A few parsing processes, started when first needed and ended when idle or late."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Pipe
from pathlib import Path

from sweepd.engine.services.extraction.reading import Request
from sweepd.model.base.errors import ParseError, TryLater
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.reading import LogPart, apply_settings
from sweepd.model.metrics.rules import BUILT_IN_METRICS, ParsingRules

_START_TIMEOUT = 120.0
_BYTES_PER_EXTRA_SECOND = 1_000_000


class _Worker:
    def __init__(self) -> None:
        self.idle_since = 0.0
        self._channel, their_channel = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with their_channel, their_lifeline:
            inherited = their_channel.fileno(), their_lifeline.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *map(str, inherited)],
                pass_fds=inherited,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def await_ready(self) -> None:
        self._receive(_START_TIMEOUT)

    def ask(self, request: Request, timeout: float) -> list[Metric] | str:
        """Returns the metrics that the worker reads, or the reason that there are none."""
        self._channel.send(request)
        return self._receive(timeout)

    def _receive(self, timeout: float) -> list[Metric] | str:
        if not self._channel.poll(timeout):
            raise TimeoutError(f"no answer in {timeout:.0f} s")
        answer: list[Metric] | str = self._channel.recv()
        return answer

    def kill(self) -> None:
        """Kills the worker and what its parser started. Its id is not reused until it is reaped."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._process.wait()
        self._channel.close()
        self._lifeline.close()


class Extractor:
    """Reads metrics in a pool of worker processes. It is safe to share between threads."""

    def __init__(self, *, workers: int = 4, timeout: float = 20.0, idle: float = 30.0) -> None:
        """`timeout` is for an empty log, and grows by a second for each megabyte read."""
        self._timeout = timeout
        self._idle_limit = idle
        self._slots = threading.Semaphore(workers)
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._reaper: threading.Timer | None = None
        self._closed = False

    def extract(
        self,
        rules: ParsingRules,
        *,
        log: bytes | Path,
        span: tuple[int, int] | None,
        log_incomplete: bool,
        files: Mapping[str, bytes | Path],
        built_in: Sequence[Metric],
        parts: Sequence[LogPart] = (),
    ) -> list[Metric]:
        """Returns an attempt's metrics, or raises `ParseError` with the reason that it is invalid.

        `span` is the range of bytes in `log` that the command itself printed. If there are `parts`,
        each of those is read on its own instead.
        """
        if not rules.parser and not rules.metrics:
            return list(built_in)
        if rules.reads_log and log_incomplete:
            raise ParseError(
                "the log is incomplete, so no figure in it can be trusted; "
                "unless a disk was full, print less or write the result to a file in $SWEEPD_OUT"
            )
        if missing := [name for name in rules.files if name not in files]:
            raise ParseError(f"the command did not write {missing[0]} in $SWEEPD_OUT")
        found: list[Metric] = []
        if rules.reads_log or rules.files:
            wanted = {name: files[name] for name in rules.files}
            request = Request(rules, log if rules.reads_log else b"", span, wanted, parts)
            with self._slots:
                found = self._read(request)
        if taken := {metric.name for metric in found}.intersection(BUILT_IN_METRICS):
            raise ParseError(f"metric {min(taken)}: sweepd measures it; give yours another name")
        return apply_settings([*found, *built_in], rules.metrics)

    def close(self) -> None:
        """End every worker. A call that is under way raises `TryLater`."""
        with self._lock:
            self._closed = True
            if self._reaper:
                self._reaper.cancel()
            for worker in self._busy:
                worker.kill()
            while self._idle:
                self._idle.pop().end()

    def _read(self, request: Request) -> list[Metric]:
        timeout = self._timeout + _bytes_to_read(request) / _BYTES_PER_EXTRA_SECOND
        # A worker can be killed from outside, so only the death of a new one blames the parser.
        for reuse in (True, False):
            worker, sound = self._take(reuse), False
            try:
                answer, sound = worker.ask(request, timeout), True
            except TimeoutError:
                raise ParseError(
                    f"parsing was stopped after {timeout:.0f} s; the parser hangs, "
                    "or a regex backtracks without end, as (a+)+ can"
                ) from None
            except (EOFError, OSError):
                continue
            finally:
                self._put_back(worker, sound)
            if isinstance(answer, str):
                raise ParseError(answer)
            return answer
        self._check_open()
        raise ParseError("the parsing process died; the parser crashed or ran out of memory")

    def _check_open(self) -> None:
        if self._closed:
            raise TryLater("the daemon is stopping")

    def _take(self, reuse: bool) -> _Worker:
        worker = None
        try:
            with self._lock:
                self._check_open()
                worker = self._idle.pop() if reuse and self._idle else _Worker()
                self._busy.add(worker)
            if not worker.idle_since:
                worker.await_ready()
        except (EOFError, OSError) as error:
            if worker:
                self._put_back(worker, sound=False)
            why = str(error) or "it exited"
            raise TryLater(f"a parsing process could not be started: {why}") from None
        return worker

    def _put_back(self, worker: _Worker, sound: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if sound and not self._closed:
                worker.idle_since = time.monotonic()
                self._idle.append(worker)
                self._schedule_reaping()
            else:
                worker.end()

    def _schedule_reaping(self) -> None:
        if self._idle and not self._reaper:
            self._reaper = threading.Timer(self._idle_limit, self._reap)
            self._reaper.daemon = True
            self._reaper.start()

    def _reap(self) -> None:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0].idle_since >= self._idle_limit:
                self._idle.pop(0).end()
            self._reaper = None
            self._schedule_reaping()


def _bytes_to_read(request: Request) -> int:
    total = 0
    for source in (request.log, *request.files.values()):
        # The worker reports a file that cannot be read.
        with contextlib.suppress(OSError):
            total += len(source) if isinstance(source, bytes) else source.stat().st_size
    return total
