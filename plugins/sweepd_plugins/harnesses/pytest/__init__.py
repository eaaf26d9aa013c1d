"""The pytest harness, for benchmarks that are written for pytest-benchmark or pytest-codspeed."""

from pathlib import Path

from sweepd.plugin import Harness, Suite, hookimpl
from sweepd_plugins.harnesses.pytest.finding import find_suite
from sweepd_plugins.harnesses.python import SHARED_FILES, build_script


def _build(suite: Suite) -> str:
    return build_script(suite, (path.partition("::")[0] for path in suite.paths))


@hookimpl
def register_harnesses() -> list[Harness]:
    files = [Path(__file__).with_name(f"{name}.py") for name in ("adapter", "finding", "worker")]
    return [Harness(name="pytest", find=find_suite, build=_build, files=files + SHARED_FILES)]
