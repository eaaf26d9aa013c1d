"""The part of a worker that is the same for every Python harness: its start, and its requests.

The adapter first sends the settings. It then asks to `list`, or to `open`, `run` and `close` each
benchmark, and lastly to `stop`. A reply with an `error` ends the open benchmark.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import random
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweepd_plugins.harnesses.python.own_code import ForeignCode, OwnCode


class Unmeasured(Exception):
    """A benchmark gives no result. The status is `absent`, `skipped`, `edited` or `failed`."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Channel:
    """The worker's end of its talk with the adapter."""

    def __init__(self, requests: int, replies: int) -> None:
        for descriptor in (requests, replies):
            os.set_inheritable(descriptor, False)
        self._requests, self._replies = os.fdopen(requests, "rb"), os.fdopen(replies, "wb")
        self._pending: dict[str, Any] | None = None
        self.settings: dict[str, Any] = json.loads(self._requests.readline())
        self.folder = Path.cwd()
        self.benchmark_paths = [Path(path) for path in self.settings["benchmark_paths"]]
        checkout, built = Path(self.settings["checkout"]), Path(self.settings["built"])
        self.own_code = OwnCode(self.folder, checkout, built, self.benchmark_paths)

    @property
    def request(self) -> dict[str, Any]:
        """The request that awaits a reply. Reading this waits for one."""
        if self._pending is None:
            self._pending = json.loads(self._requests.readline() or '{"action": "stop"}')
        return self._pending

    def reply(self, **reply: Any) -> None:
        self._pending = None
        self._replies.write(json.dumps(reply).encode() + b"\n")
        self._replies.flush()

    def reply_opened(self) -> None:
        self.own_code.check()
        gc.collect()
        self.reply(uses_project=self.own_code.is_used)

    def reply_closed(self, figures: Sequence[Any]) -> None:
        self.own_code.check_after_running()
        self.reply(figures=figures)

    def reply_error(self, error: BaseException) -> None:
        if isinstance(error, Unmeasured):
            status, reason = error.status, str(error)
        elif isinstance(error, ForeignCode):
            status, reason = "failed", str(error)
        else:
            traceback.print_exception(type(error), error, error.__traceback__)
            status, reason = "failed", describe(error)
        sys.stdout.flush()
        sys.stderr.flush()
        self.reply(error=status, reason=reason)

    def digests(self, folder: Path) -> Any:
        # Few workers need digests, and the import takes time.
        from sweepd_plugins.harnesses.python.digests import Digests

        return Digests(folder, self.benchmark_paths)

    def refuse_if_edited(self, file: Path, function: Sequence[str]) -> None:
        """Raise if the request is for a benchmark that must be the same as in another tree."""
        other = self.request.get("same_as")
        if other:
            trees = (self.folder, Path(other["folder"]))
            ours, theirs = (self.digests(tree).of(file, function) for tree in trees)
            if ours != theirs or other["edited_data"]:
                raise Unmeasured("edited", "its code differs between the builds")


def describe(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(": ")


def seed_random() -> None:
    """Give both builds the same inputs, where a benchmark draws them without a seed."""
    random.seed(0)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)


def set_loaded_objects_aside() -> None:
    """Keep all that is loaded so far out of garbage collections.

    A collection then costs what the benchmark's own objects cost, however many other benchmarks
    this worker has loaded.
    """
    if hasattr(gc, "freeze"):
        gc.freeze()


def main() -> None:
    channel = Channel(int(sys.argv[1]), int(sys.argv[2]))
    del sys.argv[1:]
    try:
        channel.own_code.put_first()
        seed_random()
        importlib.import_module(channel.settings["module"]).serve(channel)
    except (Exception, SystemExit) as error:
        while channel.request["action"] != "stop":
            channel.reply_error(error)
