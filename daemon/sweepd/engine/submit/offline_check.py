"""`check`: validates sweeps with no daemon, and asks no backend."""

import os
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.services.backends import Backend
from sweepd.engine.services.inputs import S3, AxisReader
from sweepd.engine.services.settings import Settings
from sweepd.engine.submit import validate
from sweepd.model.base.errors import suggestion
from sweepd.model.run.submission import Definition, Options
from sweepd.model.sweep.file import SweepFile
from sweepd.model.sweep.pull_requests import TRIGGER_TYPE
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
        fix = suggestion(name, settings.executors)
        file.refuse([f"executor: the config has no executor {name!r}; {fix}"])
    storage = settings.storage.type.create(settings.storage.config, settings.state_dir)
    file.refuse(_request_faults(settings, file, storage))
    files = _OfflineFiles(folder, storage, has_source=file.sweep.source is not None)
    try:
        build = "build" if file.sweep.source else None
        definition = validate.define(file, folder, Options(build=build), files)
    except _OnlyInCheckout:
        return None
    validate.check_against(definition, _backend(settings, name, storage), storage)
    return definition


def _backend(settings: Settings, name: str, storage: Storage) -> Backend:
    scratch = settings.state_dir / "work" / name
    context = ExecutorContext(name=name, scratch=scratch, storage=storage)
    return Backend(settings.executors[name], context)


def _request_faults(settings: Settings, file: SweepFile, storage: Storage) -> Iterator[str]:
    for number, table in enumerate(file.sweep.triggers):
        if table["type"] != TRIGGER_TYPE:
            continue
        key, forge, name = f"triggers[{number}]", table["forge"], table.get("fork_executor")
        if forge not in settings.forges:
            fix = suggestion(forge, settings.forges) if settings.forges else f"add [forges.{forge}]"
            yield f"{key}.forge: the config has no forge {forge!r}; {fix}"
        if name is not None and name not in settings.executors:
            fix = suggestion(name, settings.executors)
            yield f"{key}.fork_executor: the config has no executor {name!r}; {fix}"
        elif name is not None and not _backend(settings, name, storage).executor.is_sandboxed:
            yield f"{key}.fork_executor: {name!r} is no sandbox; set `sandbox = true` on it"
