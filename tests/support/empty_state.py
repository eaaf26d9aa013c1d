"""A state folder that is migrated already, since migrating takes longer than most tests."""

import functools
import tempfile
from pathlib import Path

from sweepd.store import database


@functools.cache
def _files():
    with tempfile.TemporaryDirectory() as folder:
        database.open_for_writing(Path(folder)).close()
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def copy_empty_state(target):
    target.mkdir(0o700, parents=True)
    for name, content in _files().items():
        (target / name).touch(0o600)
        (target / name).write_bytes(content)
