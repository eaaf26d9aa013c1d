"""Writes a default build that is a Python function, for a harness that needs more than sh."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from sweepd.plugin import Suite

LOADER = """\
import sys, types
for name, text in MODULES.items():
    parts = name.split(".")
    for end in range(1, len(parts) + 1):
        module = types.ModuleType(".".join(parts[:end]))
        sys.modules.setdefault(module.__name__, module)
    exec(compile(text, name, "exec"), vars(sys.modules[name]))
sys.modules[name].build(PATHS, ARGS)
"""


def build_script(files: Sequence[Path], suite: Suite) -> str:
    """Return a shell script that loads modules in order, and calls `build` in the last of them."""
    modules = {
        f"{__package__}.{file.parent.name}.{file.stem}": file.read_text(encoding="utf-8")
        for file in files
    }
    values = f"MODULES, PATHS, ARGS = {(modules, list(suite.paths), list(suite.args))!a}"
    return f"python3 -IS - <<'END'\n{values}\n{LOADER}END\n"
