"""The hooks, and the descriptions that they return."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from sweepd.model.base.tables import Table
from sweepd.plugin._executor import Executor, ExecutorContext
from sweepd.plugin._forge import ForgeType
from sweepd.plugin._harness import Harness
from sweepd.plugin._parser import Parser
from sweepd.plugin._profiler import Profiler
from sweepd.plugin._reporter import ReporterType
from sweepd.plugin._storage import Storage
from sweepd.plugin._trigger import TriggerType
from sweepd.plugin._tuner import TunerType

hookspec = pluggy.HookspecMarker("sweepd")
hookimpl = pluggy.HookimplMarker("sweepd")


@dataclass(frozen=True, kw_only=True)
class ExecutorType:
    name: str
    config: type[Table]
    """The keys of `[executors.NAME]` in the config, less `type`."""
    settings: type[Table]
    """The keys of the sweep's table that is named after this type."""
    create: Callable[[Any, ExecutorContext], Executor]
    """Takes a `config` instance. Import a heavy SDK no sooner than here."""


@dataclass(frozen=True, kw_only=True)
class StorageType:
    name: str
    config: type[Table]
    """The keys of `[storage]` in the config, less `type` and `inline_limit`."""
    create: Callable[[Any, Path], Storage]
    """Takes a `config` instance and the state folder."""


class Hooks:
    """A plugin is a module, named in the `sweepd` entry point group, with some of these hooks."""

    @hookspec
    def register_executors(self) -> Iterable[ExecutorType]:
        raise NotImplementedError

    @hookspec
    def register_storage(self) -> Iterable[StorageType]:
        raise NotImplementedError

    @hookspec
    def register_parsers(self) -> Iterable[Parser]:
        raise NotImplementedError

    @hookspec
    def register_harnesses(self) -> Iterable[Harness]:
        raise NotImplementedError

    @hookspec
    def register_profilers(self) -> Iterable[Profiler]:
        raise NotImplementedError

    @hookspec
    def register_triggers(self) -> Iterable[TriggerType]:
        raise NotImplementedError

    @hookspec
    def register_forges(self) -> Iterable[ForgeType]:
        raise NotImplementedError

    @hookspec
    def register_reporters(self) -> Iterable[ReporterType]:
        raise NotImplementedError

    @hookspec
    def register_tuners(self) -> Iterable[TunerType]:
        raise NotImplementedError
