"""Configured executors, with their health and their watches."""

import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import TypeAdapter

from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.settings import Choice
from sweepd.engine.services.workers import GENERAL, describe
from sweepd.model.base.errors import Refused
from sweepd.plugin import Executor, ExecutorContext, ExecutorType, Handle

T = TypeVar("T")
log = logging.getLogger(__name__)

_HANDLE = TypeAdapter(Handle)


def checked_handle(handle: Handle) -> Handle:
    """Validates a handle on the worker, so that one that cannot be stored is an executor error."""
    _HANDLE.dump_json(checked := _HANDLE.validate_python(handle))
    return checked


class Backend:
    def __init__(
        self,
        choice: Choice[ExecutorType],
        context: ExecutorContext,
        count_error: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.choice, self.type = context.name, choice, choice.type
        self.pool = GENERAL if self.type.name == "local" else f"executor {self.name}"
        self.error = ""
        """Why the latest call failed, if it did."""
        self._context, self._count_error = context, count_error
        self._executor: Executor | None = None
        self._creating = threading.Lock()
        self._watch_stop: threading.Event | None = None

    def known_among(self, secrets: Mapping[str, str]) -> dict[str, str]:
        """Returns those of a sweep's secrets that this executor's config has."""
        known = getattr(self.choice.config, "secrets", {})
        return {variable: name for variable, name in secrets.items() if name in known}

    @property
    def executor(self) -> Executor:
        """The executor, which is made on first use so that an unused SDK is never imported."""
        with self._creating:
            if self._executor is None:
                try:
                    self._executor = self.type.create(self.choice.config, self._context)
                except Exception as error:
                    raise Refused(f"executor {self.name!r}: {describe(error)}") from None
            return self._executor

    def host_faults(self) -> Mapping[str, str]:
        """Returns why each host is down, or "". An executor that was never used has none."""
        return self._executor.host_faults() if self._executor else {}

    def describe_faults(self) -> str:
        """Says why the latest call failed, or else which hosts are down, or returns ""."""
        return self.error or "; ".join(filter(None, self.host_faults().values()))

    def call(self, action: Callable[[Executor], T]) -> T:
        try:
            result = action(self.executor)
        except Exception as error:
            self.error = describe(error)
            self._count_error()
            raise
        self.error = ""
        return result

    def keep_watching(self, wanted: bool) -> None:
        if wanted and self._watch_stop is None:
            stop = self._watch_stop = threading.Event()
            threading.Thread(target=self._watch, args=(stop,), daemon=True).start()
        elif not wanted and self._watch_stop:
            self._watch_stop.set()
            self._watch_stop = None

    def _watch(self, stop: threading.Event) -> None:
        failures = itertools.count(1)
        while not stop.is_set():
            try:
                return self.executor.watch(stop)
            except Exception as error:
                log.warning("executor %s: its watch failed: %s", self.name, describe(error))
                stop.wait(backoff_seconds(next(failures), 2, 10))
        return None
