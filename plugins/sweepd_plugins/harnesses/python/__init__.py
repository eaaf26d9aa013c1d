"""What the pytest and asv harnesses share.

| Module | Runs in | Job |
|---|---|---|
| `building` | The build step | Builds the project without touching its environment |
| `adapter`, `overlay` | The driver | Starts workers, and gives the base the head's benchmarks |
| `worker`, `timing` | The project's Python | Answers the adapter, and times the calls |
| `own_code`, `digests` | The project's Python | Knows whose code is imported, and what was edited |
"""

import shlex
from collections.abc import Iterable
from pathlib import Path

from sweepd.plugin import Suite

_HERE = Path(__file__).parent
SHARED_FILES = [
    _HERE / f"{name}.py"
    for name in ("adapter", "digests", "overlay", "own_code", "sources", "timing", "worker")
]


def build_script(suite: Suite, paths: Iterable[str]) -> str:
    """Return a shell script that builds the projects which hold these paths."""
    command = shlex.join([suite.python or "python3", "-I", "-", *paths])
    program = (_HERE / "building.py").read_text(encoding="utf-8")
    return f"{command} <<'END_OF_PROGRAM'\n{program}END_OF_PROGRAM\n"
