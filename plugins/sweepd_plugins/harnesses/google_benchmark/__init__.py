"""The harness for Google Benchmark, with a default build for CMake projects."""

from __future__ import annotations

from pathlib import Path

from sweepd.plugin import Harness, Suite, hookimpl
from sweepd_plugins.harnesses.build_script import build_script

HERE = Path(__file__).parent
BUILD_FILES = [HERE / "sources.py", HERE / "cmake.py"]


def find(folder: Path) -> list[str]:
    from sweepd_plugins.harnesses.google_benchmark.sources import project_files, uses_the_library

    is_cmake = (folder / "CMakeLists.txt").exists()
    return ["."] if is_cmake and any(map(uses_the_library, project_files(folder))) else []


def build(suite: Suite) -> str:
    return build_script(BUILD_FILES, suite)


HARNESS = Harness(
    name="google-benchmark",
    find=find,
    build=build,
    files=[HERE / "adapter.py", HERE / "program.py", *BUILD_FILES],
)


@hookimpl
def register_harnesses() -> list[Harness]:
    return [HARNESS]
