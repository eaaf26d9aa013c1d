"""`check`: validates sweeps with no daemon, and asks no backend."""

import os
from pathlib import Path

from sweepd.engine.services.backends import Backend
from sweepd.engine.services.inputs import S3, AxisReader
from sweepd.engine.services.settings import Settings
from sweepd.engine.submit import validate
from sweepd.model.base.errors import suggestion
from sweepd.model.run.submission import Definition, Options
from sweepd.plugin import ExecutorContext, Storage


class _OfflineFiles(AxisReader):
    """One stand-in value replaces what only the network, or a checkout, could list."""

    def __init__(self, folder: Path, storage: Storage, *, has_source: bool) -> None:
        super().__init__(folder, folder, storage)
        self._has_source = has_source

    def glob(self, pattern: str) -> list[str]:
        return ["name"] if self._has_source or pattern.startswith(S3) else super().glob(pattern)

    def read(self, path: str) -> str:
        if self._has_source and not os.path.exists(self._folder / path):
            raise _OnlyInCheckout
        return super().read(path)


class _OnlyInCheckout(Exception):
    pass


def check_sweep(settings: Settings, text: str, path: Path) -> Definition | None:
    """Raises `Refused`. Gives None if its axes are in a checkout, so only its keys were checked."""
    file = validate.read_sweep(text, str(path))
    name, folder = file.sweep.executor, path.absolute().parent
    if name not in settings.executors:
        mend = suggestion(name, settings.executors)
        file.refuse([f"executor: the config has no executor {name!r}; {mend}"])
    storage = settings.storage.type.create(settings.storage.config, settings.state_dir)
    files = _OfflineFiles(folder, storage, has_source=file.sweep.source is not None)
    try:
        build = "build" if file.sweep.source else None
        definition = validate.define(file, folder, Options(build=build), files)
    except _OnlyInCheckout:
        return None
    context = ExecutorContext(
        name=name, scratch=settings.state_dir / "work" / name, storage=storage
    )
    validate.check_against(definition, Backend(settings.executors[name], context), storage)
    return definition
