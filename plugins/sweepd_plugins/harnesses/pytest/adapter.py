"""Tells a pytest worker which files to collect."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweepd_plugins.harnesses.pytest.finding import benchmark_files, find_suite, own_paths
from sweepd_plugins.harnesses.python.adapter import PythonAdapter


class Adapter(PythonAdapter):
    worker_module = "sweepd_plugins.harnesses.pytest.worker"

    def benchmark_paths(self, folder: Path, names: Sequence[str]) -> set[Path]:
        return own_paths(folder, map(_file_of, self._targets(folder, names)))

    def worker_settings(self, folder: Path, names: Sequence[str]) -> dict[str, Any]:
        return {"targets": self._targets(folder, names), "args": self.suite.args}

    def _targets(self, folder: Path, names: Sequence[str]) -> list[str]:
        """Return pytest's arguments. Each pair pays for collection, so they are few."""
        if names:
            targets = sorted({str(_file_of(name)) for name in names})
        else:
            paths = self.suite.paths or find_suite(folder)
            targets = [path for path in paths if "::" in path]
            targets += map(str, benchmark_files(folder, (p for p in paths if "::" not in p)))
        return [target for target in targets if (folder / _file_of(target)).is_file()]


def _file_of(name: str) -> Path:
    return Path(name.partition("::")[0])
