"""Runs pytest inside the project's Python, and lets the adapter choose each test and its calls.

The project's own pytest-benchmark or pytest-codspeed still makes the fixture, so tests find all
its attributes. Only its two ways of timing a function are replaced.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweepd_plugins.harnesses.python.timing import Calls, Figure, wanted_memory_metrics
from sweepd_plugins.harnesses.python.worker import (
    Channel,
    Unmeasured,
    describe,
    seed_random,
    set_loaded_objects_aside,
)

try:
    import pytest
except ModuleNotFoundError:
    fix = "activate the project's environment, or set suite.python"
    raise Unmeasured("failed", f"{sys.executable} has no pytest; {fix}") from None

# These options of plugins would skip the benchmarks, slow them, or run them in other processes.
_OVERRIDDEN_OPTIONS: dict[str, Any] = {
    "benchmark_skip": False,
    "benchmark_disable": False,
    "benchmark_enable": True,
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "codspeed": False,
    "cov_source": [],
    "no_cov": True,
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "forked": False,
    "randomly_seed": 0,
    "reruns": 0,
    "memray": False,
    "doctestmodules": False,
    "lf": False,
    "stepwise": False,
    "maxfail": 0,
    "usepdb": False,
}


class _Pedantic(Calls):
    """The calls of `benchmark.pedantic`, whose author has said how often the function may run."""

    def __init__(
        self,
        with_arguments: bool,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> None:
        """`with_arguments` says whether `setup` gets the arguments too, as in pytest-codspeed."""
        super().__init__(target, args, kwargs)
        self._given = (self.args, self.kwargs)
        self._setup, self._teardown, self._with_arguments = setup, teardown, with_arguments
        self.setup_each_call = bool(setup) or (bool(teardown) and iterations == 1)
        self.planned = (rounds + warmup_rounds) * iterations
        self.limit = None if setup else self.planned

    @contextmanager
    def prepared(self) -> Iterator[None]:
        if self._setup:
            args, kwargs = self._given if self._with_arguments else ((), {})
            self.args, self.kwargs = self._setup(*args, **kwargs) or self._given
        yield
        if self._teardown:
            self._teardown(*self.args, **self.kwargs)


class _Test:
    """One open benchmark. Its test is run again whenever a pedantic function is used up."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.calls: Calls | None = None
        self.figures: list[Figure] = []
        self.memory_metrics = wanted_memory_metrics()
        self.as_written = False
        """Whether to make just the calls that the test asks for, and to time none."""
        self.error: BaseException | None = None

    def measure(self, calls: Calls) -> Any:
        """Answer the adapter's requests from inside the test. Return what the last call did."""
        if self.calls:
            raise RuntimeError("the benchmark fixture can be used only once in a test")
        self.calls, channel = calls, self.channel
        if isinstance(calls, _Pedantic) and self.as_written:
            while calls.count < calls.planned:
                calls.call()
            return calls.result
        if channel.request["action"] == "open":
            channel.reply_opened()
        limit = calls.limit if isinstance(calls, _Pedantic) else None
        while limit is None or calls.count < limit:
            request = channel.request
            if request["action"] == "run":
                wanted = request["iterations"]
                channel.reply(**calls.time(min(wanted, limit - calls.count) if limit else wanted))
            elif request["action"] == "close" and self.memory_metrics:
                self.figures.append(calls.memory(self.memory_metrics.pop(0)))
            elif calls.count:
                break
            else:
                calls.call()
        # The rest of the test must not run while the other build is being timed.
        _ = channel.request
        return calls.result


class _Plugin:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._collected: list[Any] = []
        self._broken: dict[str, Unmeasured] = {}
        """The files that could not be collected, each with the reason."""
        self._test = _Test(channel)
        # pytest redirects the usual descriptors while it collects and runs tests.
        self._log = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        _override(early_config.known_args_namespace)  # pytest-cov starts this early.
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        _override(config.option)
        yield

    def pytest_configure(self, config: Any) -> None:
        for marker in ("benchmark", "codspeed_benchmark"):
            config.addinivalue_line("markers", f"{marker}: a benchmark")
        for package in ("pytest_benchmark.fixture", "pytest_codspeed.plugin"):
            if package in sys.modules:
                self._take_over(sys.modules[package].BenchmarkFixture, "codspeed" in package)

    def _take_over(self, fixture_type: Any, is_codspeed: bool) -> None:
        def measure(fixture: Any, calls: Calls) -> Any:
            result = self._test.measure(calls)
            if not is_codspeed:
                fixture._mode = "sweepd"
                stats = fixture._make_stats(1)
                for seconds in calls.seconds_each or [sys.float_info.epsilon]:
                    stats.update(seconds)
            return result

        def call(fixture: Any, /, *args: Any, **kwargs: Any) -> Any:
            keyword = "target" if is_codspeed else "function_to_benchmark"
            function = args[0] if args else kwargs.pop(keyword)
            return measure(fixture, Calls(function, args[1:], kwargs))

        def pedantic(fixture: Any, /, *args: Any, **kwargs: Any) -> Any:
            return measure(fixture, _Pedantic(is_codspeed, *args, **kwargs))

        fixture_type.__call__, fixture_type.pedantic = call, pedantic

    def pytest_itemcollected(self, item: Any) -> None:
        self._collected.append(item)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value
            reason = f"cannot be collected: {describe(error.__cause__ or error)}"
            self._broken[self._file_of(node)] = Unmeasured("failed", reason)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.skipped:
            self._broken[self._file_of(collector)] = Unmeasured("skipped", _skip_reason(report))
        elif report.failed:
            print(report.longreprtext, file=self._log)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.passed or self._test.error:
            return
        if report.skipped:
            self._test.error = Unmeasured("skipped", _skip_reason(report))
        else:
            print(report.longreprtext, report.capstderr[-2000:], file=self._log)
            reason = describe(call.excinfo.value) if call.excinfo else str(report.longrepr)
            if call.excinfo and isinstance(call.excinfo.value, pytest.FixtureLookupError):
                reason = (
                    f"the fixture {call.excinfo.value.argname!r} was not found; "
                    f"install the plugin that has it for {sys.executable}"
                )
            self._test.error = Unmeasured("failed", reason)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        channel = self._channel
        items = {self._name_of(item): item for item in self._collected if _is_benchmark(item)}
        set_loaded_objects_aside()
        while channel.request["action"] != "stop":
            try:
                if channel.request["action"] == "list":
                    channel.reply(benchmarks=self._list(items, session))
                else:
                    self._serve(self._find(items, channel.request["name"]))
            except Exception as error:
                channel.reply_error(error)
        # The plugins' reports can take seconds, so the worker ends once the fixtures have.
        try:
            session._setupstate.teardown_exact(None)
            session.config._ensure_unconfigure()
        finally:
            os._exit(0)

    def _file_of(self, node: Any) -> str:
        return os.path.relpath(node.path, self._channel.folder)

    def _name_of(self, item: Any) -> str:
        # A parameter may be a path in the checkout, which lies elsewhere for each build.
        rest = item.nodeid.partition("::")[2].replace(str(self._channel.folder), ".")
        rest = rest.replace(self._channel.settings["checkout"], ".")
        return f"{self._file_of(item)}::{' '.join(rest.splitlines())}"

    def _list(self, items: dict[str, Any], session: Any) -> list[tuple[str, str]]:
        selected = set(session.items)
        chosen = {name: item for name, item in items.items() if item in selected}
        # A project often leaves its benchmarks out of ordinary runs, as with -m "not benchmark".
        if not chosen and not self._channel.settings["args"]:
            chosen = items
        digests = self._channel.digests(self._channel.folder)
        # Plugins shuffle the tests, so the order is that of collection.
        found = [(name, digests.of(*self._code_of(item))) for name, item in chosen.items()]
        # A broken file stands for its benchmarks, so that they fail the gate instead of vanishing.
        return found + [(file, "") for file, why in self._broken.items() if why.status == "failed"]

    def _code_of(self, item: Any) -> tuple[Path, list[str]]:
        return Path(self._file_of(item)), item.nodeid.partition("[")[0].split("::")[1:]

    def _find(self, items: dict[str, Any], name: str) -> Any:
        if name not in items:
            file = Path(name.partition("::")[0])
            for path in (file, *file.parents):
                if str(path) in self._broken:
                    raise self._broken[str(path)]
            raise Unmeasured("absent", "this build has no such test")
        self._channel.refuse_if_edited(*self._code_of(items[name]))
        return items[name]

    def _serve(self, item: Any) -> None:
        test = self._test = _Test(self._channel)
        item.session._setupstate.teardown_exact(item)
        if not _uses_fixture(item):
            self._measure_whole(item)
        while True:
            self._run_once(item)
            calls = test.calls
            if test.error and isinstance(calls, _Pedantic) and calls.count != calls.planned:
                # Its assertions may depend on the number of calls, so it is judged as written.
                test.as_written = True
                self._run_once(item)
                test.as_written = False
                if not test.error and self._channel.request["action"] != "close":
                    raise Unmeasured("failed", "it fails if it runs more rounds than it asks for")
            if test.error:
                raise test.error
            if not test.calls:
                raise Unmeasured("skipped", "the test did not call its benchmark fixture")
            action = self._channel.request["action"]
            if action == "close" and not test.memory_metrics:
                self._channel.reply_closed(test.figures)
                return
            if action == "stop":
                return

    def _run_once(self, item: Any) -> None:
        self._test.calls = self._test.error = None
        seed_random()
        # Naming the parent as what comes next keeps the fixtures of the module and the session.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)

    def _measure_whole(self, item: Any) -> None:
        """Make a test that only has the marker into the function that is timed."""
        runtest = item.runtest

        def measure() -> None:
            if type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj):
                # Calling it directly keeps the time of pytest's hooks out.
                arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
                self._test.measure(Calls(item.obj, (), arguments))
            else:
                self._test.measure(Calls(runtest))

        item.runtest = measure


def _override(options: Any) -> None:
    vars(options).update({k: v for k, v in _OVERRIDDEN_OPTIONS.items() if hasattr(options, k)})
    if "pytest_timeout" in sys.modules:  # A project may have an option of this name itself.
        options.timeout = 0


def _skip_reason(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")
    return "it is expected to fail"


def _uses_fixture(item: Any) -> bool:
    return not {"benchmark", "codspeed_benchmark"}.isdisjoint(getattr(item, "fixturenames", ()))


def _is_benchmark(item: Any) -> bool:
    if _uses_fixture(item) or item.get_closest_marker("codspeed_benchmark"):
        return True
    # To pytest-benchmark alone, the marker only holds options for the fixture.
    is_option = "pytest_benchmark" in sys.modules and "pytest_codspeed" not in sys.modules
    return bool(item.get_closest_marker("benchmark")) and not is_option


def serve(channel: Channel) -> None:
    settings = channel.settings
    if not settings["targets"]:
        while channel.request["action"] != "stop":
            if channel.request["action"] == "list":
                channel.reply(benchmarks=[])
            else:
                channel.reply_error(Unmeasured("absent", "this build has no such file"))
        return
    # These describe whatever started sweepd, and would make the plugins stop timing.
    for name in ("CODSPEED_ENV", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT"):
        os.environ.pop(name, None)
    temporary = Path(settings["scratch"], f"pytest-{os.getpid()}")
    options = ["-qq", "--assert=plain", "--tb=short", f"--basetemp={temporary}"]
    options += ["-o", f"cache_dir={temporary}-cache", "-o", "faulthandler_timeout=0"]
    status = pytest.main([*options, *settings["args"], *settings["targets"]], [_Plugin(channel)])
    raise Unmeasured("failed", f"pytest exited with {int(status)} before it ran any test")
