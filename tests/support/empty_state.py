"""A state folder that is migrated already, since migrating takes longer than most tests."""

import functools
import shutil
import tempfile
from pathlib import Path

from sweepd.store import database


@functools.cache
def _template():
    folder = tempfile.TemporaryDirectory()
    database.open_for_writing(Path(folder.name)).close()
    return folder


def copy_empty_state(target):
    shutil.copytree(_template().name, target, dirs_exist_ok=True)
