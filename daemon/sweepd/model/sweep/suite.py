"""Reads `[suite]`: what it stands for, and which other keys cannot stand beside it.

A suite is spelt out into keys that every sweep has. Its build ends by listing the benchmarks, the
axis `matrix.benchmark` reads that list, and so each benchmark is an ordinary workload.
"""

from collections.abc import Iterator

from sweepd.model.base.templates import placeholders
from sweepd.model.base.values import Json
from sweepd.model.sweep.keys import Sweep

BENCHMARK = "benchmark"
"""The parameter that names each benchmark."""
BENCHMARK_AXIS = f"matrix.{BENCHMARK}"
TIME = "time"
"""The metric that is judged by default: the seconds of one iteration."""
ITERATIONS = "iterations"
"""The measure that says how often a benchmark was run in each slice."""
LIST_FILE = ".sweepd-benchmarks"
"""The file in `$SWEEPD_BUILT` that names a build's benchmarks, one a line."""
DEFAULT_TOLERANCE = "5%"

_AXIS_SOURCE = {"lines": f"$SWEEPD_BUILT/{LIST_FILE}", "after": "build"}
_HARNESS_RUNS = "the harness runs the benchmarks"
_HARNESS_REPORTS = "the harness reports the figures"
_NO_FILES = "benchmarks share a process, and have no output files of their own"
_CLASHES = {
    **dict.fromkeys(("command", "script", "shell"), _HARNESS_RUNS),
    **dict.fromkeys(("parser", "parser_file", "discard_output"), _HARNESS_REPORTS),
    **dict.fromkeys(("outputs", "optional_outputs", "publish", "previous"), _NO_FILES),
    "warmup": "each benchmark is warmed up while its iterations are counted",
    "items_per_job": "the benchmarks of a round already share their jobs",
    "idle_timeout": "a benchmark is silent while it runs, and `timeout` limits each one",
    "needs": "benchmarks are handed no files, which `steps.build` or `steps.setup` can make",
}


def spell_out_suite(data: Json) -> None:
    """Writes a suite's axis and defaults into a parsed file. Its build comes from its harness.

    Anything that is malformed is left as it is, for validation to name.
    """
    if "suite" not in data:
        return
    data.setdefault("objective", TIME)
    if isinstance(compare := data.setdefault("compare", {}), dict):
        compare.setdefault("tolerance", DEFAULT_TOLERANCE)
    if isinstance(matrix := data.get("matrix", {}), dict):
        data["matrix"] = {BENCHMARK: dict(_AXIS_SOURCE)} | matrix


def suite_faults(sweep: Sweep) -> Iterator[str]:
    if not sweep.suite:
        return
    for key, why in _CLASHES.items():
        if getattr(sweep, key) != Sweep.model_fields[key].get_default(call_default_factory=True):
            yield f"{key}: cannot stand beside [suite], since {why}; remove it"
    for key, step in (("before", "setup"), ("after", "teardown")):
        if getattr(sweep.steps, key):
            yield f"steps.{key}: cannot run around each benchmark of a suite; use `steps.{step}`"
    for outcome in ("failed", "invalid", "timed_out"):
        if getattr(sweep.retry, outcome):
            yield f"retry.{outcome}: would measure one build of a pair without the other; remove it"
    for name, rule in sweep.metrics.items():
        if rule.extracts:
            yield f"metrics.{name}: {_HARNESS_REPORTS}; remove its `regex` or `json`"
    if sweep.matrix[BENCHMARK] != _AXIS_SOURCE:
        fix = f"remove it, and choose some with --only '{BENCHMARK}=PATTERN' or [[exclude]]"
        yield f"{BENCHMARK_AXIS}: [suite] lists the benchmarks itself; {fix}"
    if BENCHMARK in sweep.steps.setup_for:
        yield f"steps.setup_for: benchmarks share a process, and so a setup; remove {BENCHMARK!r}"
    for key, value in sweep.suite:
        if any(placeholders(value)):
            yield (
                f"suite.{key}: placeholders are not filled here; benchmarks get each parameter "
                "as an environment variable"
            )
