"""Runs asv's benchmarks inside the project's Python, which need not have asv."""

from __future__ import annotations

import copy
import gc
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sweepd_plugins.harnesses.asv.discovery import Case, Suite, attribute_of
from sweepd_plugins.harnesses.python.timing import Calls, Figure, peak_rss, wanted_memory_metrics
from sweepd_plugins.harnesses.python.worker import (
    Channel,
    Unmeasured,
    describe,
    seed_random,
)

_TIME_RAW_CODE = (
    "import sys, timeit; "
    "seconds = timeit.timeit(sys.argv[1], sys.argv[2], number=int(sys.argv[3])); "
    "print(seconds, file=open(sys.argv[4], 'w'))"
)


class Benchmark(Calls):
    """An open benchmark. As in asv, its `setup` runs before every call."""

    def __init__(self, case: Case, channel: Channel) -> None:
        self._case, self._sources = case, case.sources()
        self._setups = _hooks(self._sources, "setup")[::-1]
        self._teardowns = _hooks(self._sources, "teardown")
        if case.params in attribute_of(self._sources, "skip_params", ()):
            raise Unmeasured("skipped", "it skips these parameters")
        self._scratch = Path(tempfile.mkdtemp(dir=channel.settings["scratch"]))
        os.chdir(self._scratch)
        cache = self._load_cache(channel)
        super().__init__(self._sources[0], case.params if cache is None else (cache, *case.params))
        self.setup_each_call = bool(self._setups)
        self._set_up()

    def _set_up(self) -> None:
        seed_random()
        self._is_fresh = True
        try:
            for setup in self._setups:
                setup(*self.args)
        except NotImplementedError as error:
            raise Unmeasured("skipped", f"its setup raised {describe(error)}") from None

    def tear_down(self) -> None:
        for teardown in self._teardowns:
            teardown(*self.args)

    @contextmanager
    def prepared(self) -> Iterator[None]:
        if self._setups and not self._is_fresh:
            self.result = None
            self.tear_down()
            self._set_up()
        self._is_fresh = False
        try:
            yield
        except NotImplementedError as error:
            if any(kind.__name__ == "SkipNotImplemented" for kind in type(error).__mro__):
                raise Unmeasured("skipped", str(error)) from None
            raise

    def _load_cache(self, channel: Channel) -> Any:
        """Run `setup_cache` once for this build, and work in the folder where it left its files."""
        setup_cache = attribute_of(self._sources, "setup_cache")
        if setup_cache is None:
            return None
        owner = type(getattr(setup_cache, "__self__", None))
        varying = ("SWEEPD_", "PYTHONHASHSEED", "TMPDIR")
        env = sorted(each for each in os.environ.items() if not each[0].startswith(varying))
        key = repr([channel.folder, self._case.module.__name__, owner, setup_cache.__name__, env])
        folder = Path(channel.settings["shared"], hashlib.sha256(key.encode()).hexdigest()[:16])
        file = folder / "cache.pickle"
        if not file.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            os.chdir(folder)
            self._save_cache(setup_cache, file)
        os.chdir(folder)
        return pickle.loads(file.read_bytes())

    def _save_cache(self, setup_cache: Any, file: Path) -> None:
        """Call it in a child, so that it neither warms this process nor adds to its memory."""
        failure = self._scratch / "failure"
        if child := os.fork():
            os.waitpid(child, 0)
            if not file.exists():
                status, reason = (
                    failure.read_text().split(" ", 1) if failure.exists() else ("failed", "crashed")
                )
                raise Unmeasured(status, f"its setup_cache {reason}")
            return
        try:
            seed_random()
            for setup in self._setups:
                if inspect.isfunction(setup) and _takes_no_arguments(setup):
                    setup()
            file.with_suffix(".part").write_bytes(pickle.dumps(setup_cache()))
            file.with_suffix(".part").rename(file)
        except BaseException as error:
            traceback.print_exc()
            status = "skipped" if isinstance(error, NotImplementedError) else "failed"
            failure.write_text(f"{status} raised {describe(error)}")
        finally:
            os._exit(0)

    def run(self, iterations: int) -> dict[str, Any]:
        if self._case.kind == "time":
            return self.time(iterations)
        self.call()
        if self._case.kind == "timeraw":
            return self._time_in_new_python()
        return {"seconds": None, "iterations": 1, "figures": [self._figure()]}

    def _time_in_new_python(self) -> dict[str, Any]:
        statement, setup = self.result if isinstance(self.result, tuple) else (self.result, "")
        number, file = int(attribute_of(self._sources, "number") or 1), self._scratch / "seconds"
        argv = [*map(textwrap.dedent, (statement, setup)), str(number), str(file)]
        env = {
            str(key): str(value) for key, value in attribute_of(self._sources, "env", {}).items()
        }
        status = subprocess.call(
            [sys.executable, "-c", _TIME_RAW_CODE, *argv], env=os.environ | env
        )
        if status:
            raise Unmeasured("failed", f"the code that it returns exited with {status}")
        return {"seconds": float(file.read_text()), "iterations": number}

    def _figure(self) -> Figure:
        result = self.result
        if self._case.kind == "peakmem":
            return "peak_rss", peak_rss(), "bytes"
        if self._case.kind == "mem":
            return "size", _size([result, copy.copy(result)]) - _size([result, result]), "bytes"
        if result is None or math.isnan(result):
            raise Unmeasured("skipped", "it returned no number")
        unit = str(attribute_of(self._sources, "unit", "unit"))
        return "track", float(result), "" if unit == "unit" else unit

    def close(self) -> list[Figure]:
        metrics = wanted_memory_metrics() if self._case.kind == "time" else []
        figures = [self.memory(metric) for metric in metrics]
        self.tear_down()
        return figures


def _hooks(sources: list[Any], name: str) -> list[Any]:
    found = (getattr(each, key) for each in sources for key in dir(each) if key.lower() == name)
    return [hook for hook in found if hook is not None]


def _takes_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def _size(top: object) -> int:
    """Return the bytes of an object and all that it holds, by Pympler as in asv if that is here."""
    with suppress(ImportError):
        return int(importlib.import_module("pympler.asizeof").asizeof(top))
    found, waiting = {}, [top]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not isinstance(each, (type, ModuleType, FunctionType)):
            found[id(each)] = each
            waiting += gc.get_referents(each)
    return sum(map(sys.getsizeof, found.values()))


def _code_of(case: Case, folder: Path) -> tuple[Path, list[str]]:
    file = Path(os.path.relpath(str(case.module.__file__), folder))
    if case.owner is None:
        return file, [case.attribute]
    name = next(key for key, value in vars(case.module).items() if value is case.owner)
    return file, [name, case.attribute]


def _list(suite: Suite, channel: Channel) -> list[tuple[str, str]]:
    suite.load_all()
    digests = channel.digests(channel.folder)
    found = [(name, digests.of(*_code_of(c, channel.folder))) for name, c in suite.cases.items()]
    # A broken module stands for its benchmarks, so that they fail the gate instead of vanishing.
    return found + [(module or "__init__", "") for module in suite.broken]


def _serve_one(case: Case, channel: Channel) -> None:
    channel.refuse_if_edited(*_code_of(case, channel.folder))
    benchmark = Benchmark(case, channel)
    try:
        channel.reply_opened()
        while channel.request["action"] == "run":
            channel.reply(**benchmark.run(channel.request["iterations"]))
    except BaseException:
        with suppress(Exception):
            benchmark.tear_down()
        raise
    figures = benchmark.close()
    if channel.request["action"] == "close":
        channel.reply_closed(figures)


def serve(channel: Channel) -> None:
    # As in asv, what benchmarks write beside themselves goes to a folder that is thrown away.
    os.chdir(channel.settings["scratch"])
    os.environ.update(ASV="true", ASV_BUILD_DIR=str(channel.folder))
    suite = Suite(channel.folder / next(iter(channel.benchmark_paths), "no benchmarks"))
    if channel.settings["first"]:
        with suppress(Unmeasured):
            suite.find(channel.settings["first"])
    while channel.request["action"] != "stop":
        try:
            if channel.request["action"] == "list":
                channel.reply(benchmarks=_list(suite, channel))
            else:
                _serve_one(suite.find(channel.request["name"]), channel)
        except (Exception, SystemExit) as error:
            channel.reply_error(error)
