"""The harness for the benchmarks of Go's `testing` package."""

from __future__ import annotations

from pathlib import Path

from sweepd.plugin import Harness, Suite, hookimpl
from sweepd_plugins.harnesses.build_script import build_script

HERE = Path(__file__).parent
BUILD_FILES = [HERE / name for name in ("hook.py", "sources.py", "compiler.py")]


def find(folder: Path) -> list[str]:
    from sweepd_plugins.harnesses.go.sources import packages

    def is_in_module(package: Path) -> bool:
        return any((folder / each / "go.mod").exists() for each in (package, *package.parents))

    return ["./..."] if any(is_in_module(Path(each)) for each in packages(folder, ())) else []


def build(suite: Suite) -> str:
    return build_script(BUILD_FILES, suite)


HARNESS = Harness(
    name="go", find=find, build=build, files=[HERE / "adapter.py", HERE / "walk.py", *BUILD_FILES]
)


@hookimpl
def register_harnesses() -> list[Harness]:
    return [HARNESS]
