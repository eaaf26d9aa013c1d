"""Tells an asv worker where the benchmarks are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweepd.plugin import Failed
from sweepd_plugins.harnesses.asv.config import benchmark_folder, find_suite
from sweepd_plugins.harnesses.python.adapter import PythonAdapter

_PEAK_MEMORY = re.compile(r"([^(]*\.)?(peakmem_|PeakMem[A-Z_])\w*(\(|$)")


class Adapter(PythonAdapter):
    worker_module = "sweepd_plugins.harnesses.asv.worker"

    def benchmark_paths(self, folder: Path, names: Sequence[str]) -> set[Path]:
        paths = self.suite.paths or find_suite(folder)
        if len(paths) > 1:
            raise Failed("suite.paths: an asv suite has one folder of benchmarks; name only that")
        if self.suite.args:
            raise Failed("suite.args: asv takes none; choose with --only 'benchmark=PATTERN'")
        found = {benchmark_folder(folder, path) for path in paths}
        return {path for path in found if (folder / path).is_dir()}

    def worker_settings(self, folder: Path, names: Sequence[str]) -> dict[str, Any]:
        return {"first": names[0] if names else None}

    def open(self, name: str) -> None:
        if _PEAK_MEMORY.match(name):
            # The peak is the whole process's, so no other benchmark may have run in it.
            self.stop()
            self.start([name])
        super().open(name)
