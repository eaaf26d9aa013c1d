"""The whole environment of whoever typed `time` or `each`.

It may hold secrets, so it never enters the database. It waits in the run's folder, which goes when
the run ends.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from sweepd.model.base.errors import Refused

_NAME = "caller-env.json"


def keep(folder: Path, environment: Mapping[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / _NAME, "w", opener=lambda path, how: os.open(path, how, 0o600)) as file:
            json.dump(environment, file)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Refused(f"cannot write to {folder}: {error.strerror}") from None


def recall(folder: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / _NAME).read_text()))
    except (OSError, ValueError):
        return None
