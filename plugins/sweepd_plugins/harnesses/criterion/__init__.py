"""The criterion harness, for Rust."""

import json
import shlex
from pathlib import Path

from sweepd.plugin import Harness, Suite, hookimpl

_HERE = Path(__file__).parent


def _find(folder: Path) -> list[str]:
    from sweepd_plugins.harnesses.criterion.builder import find_packages

    return find_packages(folder)


def _build(suite: Suite) -> str:
    """Return a script that carries the builder, since sweepd may not be installed where it runs."""
    lines = ["tools=$(mktemp -d)"]
    for name in ("builder.py", "hook.rs"):
        text = (_HERE / name).read_text(encoding="utf-8")
        lines.append(f"cat >\"$tools/{name}\" <<'END_OF_FILE'\n{text}END_OF_FILE")
    words = shlex.join(["build", json.dumps(list(suite.paths)), json.dumps(list(suite.args))])
    lines.append(f'(trap \'rm -r "$tools"\' EXIT; python3 -IS "$tools/builder.py" {words})')
    return "\n".join(lines) + "\n"


HARNESS = Harness(
    name="criterion",
    find=_find,
    build=_build,
    files=[_HERE / name for name in ("adapter.py", "builder.py", "edits.py", "hook.rs")],
)


@hookimpl
def register_harnesses() -> list[Harness]:
    return [HARNESS]
