"""Finds the folder of an asv suite's benchmarks."""

from __future__ import annotations

import os
import re
from pathlib import Path

_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")
# The file is JSON with comments, which the standard library cannot parse.
_COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_BENCHMARK_DIR = re.compile(r"""benchmark_dir["']?\s*:\s*["']([^"']*)""")


def find_suite(folder: Path) -> list[str]:
    """Return the benchmarks' folder that the config nearest to the top names."""
    for depth in range(3):
        for name in _CONFIGS:
            for config in sorted(folder.glob("/".join([*["[!.]*"] * depth, name]))):
                found = benchmark_folder(folder, str(config.relative_to(folder)))
                if (folder / found).is_dir():
                    return [str(found)]
    return []


def benchmark_folder(folder: Path, path: str) -> Path:
    """Return the folder that a path stands for: itself, or the one that the config there names."""
    for config in (folder / path, *(folder / path / name for name in _CONFIGS)):
        if config.is_file():
            text = config.read_text(encoding="utf-8", errors="replace")
            named = _BENCHMARK_DIR.search(_COMMENT_OR_STRING.sub(r"\1", text))
            place = config.parent / (named[1] if named else "benchmarks")
            return Path(os.path.relpath(place, folder))
    return Path(path)
