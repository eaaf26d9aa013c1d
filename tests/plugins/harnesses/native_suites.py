"""Builds small compiled projects with a harness, and opens their adapters."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from sweepd.plugin import Side


def build(harness, suite, root, files, env):
    """Write a project below `root`, run the default build, and return what makes its `Side`."""
    folder, built = root / "checkout", root / "built"
    built.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    env = {**os.environ, **env, "SWEEPD_BUILT": str(built)}
    done = subprocess.run(
        ["sh", "-ec", harness.build(suite)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    def side(head=None):
        scratch = Path(tempfile.mkdtemp(dir=root))
        return Side(folder, built, env, scratch, benchmarks_from=head and head(), shared=root)

    return side


@contextmanager
def running(adapter):
    try:
        yield adapter
        adapter.stop()
    finally:
        adapter.side.kill()


def figures(adapter, name, iterations=3):
    adapter.open(name)
    done = adapter.run(iterations)
    adapter.close()
    return {each.name: each.value for each in done.figures}
