"""The asv harness, for benchmarks that are written for airspeed velocity."""

from pathlib import Path

from sweepd.plugin import Harness, Suite, hookimpl
from sweepd_plugins.harnesses.asv.config import find_suite
from sweepd_plugins.harnesses.python import SHARED_FILES, build_script


def _build(suite: Suite) -> str:
    return build_script(suite, suite.paths)


@hookimpl
def register_harnesses() -> list[Harness]:
    names = ("adapter", "config", "discovery", "worker")
    files = [Path(__file__).with_name(f"{name}.py") for name in names]
    return [Harness(name="asv", find=find_suite, build=_build, files=files + SHARED_FILES)]
