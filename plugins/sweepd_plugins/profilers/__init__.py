"""The built-in profilers."""

from sweepd.plugin import Profiler, hookimpl
from sweepd_plugins.profilers import callgrind, perf, py_spy


@hookimpl
def register_profilers() -> list[Profiler]:
    return [perf.PROFILER, py_spy.PROFILER, callgrind.PROFILER]
