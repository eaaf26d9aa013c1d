"""Finds plugins by entry point. A broken one is reported, and the rest work."""

import functools
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

import pluggy

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.values import Json
from sweepd.model.sweep.keys import TRIGGER_TYPE, RequestKeys
from sweepd.plugin import (
    ExecutorType,
    ForgeType,
    Harness,
    Parser,
    Profiler,
    ReporterType,
    StorageType,
    TriggerType,
    TunerType,
)
from sweepd.plugin._hooks import Hooks

T = TypeVar("T")


@dataclass
class Catalog(Generic[T]):
    """The things of one kind that plugins offer, by name."""

    kind: str
    hook: str
    item_type: type[T]
    broken: dict[str, str]
    items: dict[str, T] = field(default_factory=dict)

    def get(self, name: str) -> T:
        if name in self.items:
            return self.items[name]
        if name in self.broken:
            raise Refused(f"the plugin {name!r} did not load: {self.broken[name]}")
        raise Refused(f"there is no {self.kind} {name!r}; {suggestion(name, self.items)}")


class RequestTrigger:
    """Describes the `pull-requests` table. The engine follows it, so there is nothing to create."""

    name = TRIGGER_TYPE
    config = RequestKeys
    needs_source = True


class Plugins:
    """Everything that the installed plugins offer."""

    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        self.listing: list[Json] = []
        self._catalogs: list[Catalog[Any]] = []
        self.executors = self._catalog("executor", "register_executors", ExecutorType)
        self.storage = self._catalog("storage", "register_storage", StorageType)
        self.parsers = self._catalog("parser", "register_parsers", Parser)
        self.harnesses = self._catalog("harness", "register_harnesses", Harness)
        self.profilers = self._catalog("profiler", "register_profilers", Profiler)
        self.triggers: Catalog[TriggerType | RequestTrigger] = self._catalog(
            "trigger", "register_triggers", TriggerType
        )
        self.forges = self._catalog("forge", "register_forges", ForgeType)
        self.reporters = self._catalog("reporter", "register_reporters", ReporterType)
        self.tuners = self._catalog("tuner", "register_tuners", TunerType)
        self.triggers.items[TRIGGER_TYPE] = RequestTrigger()
        # Built-ins go first, so that a clash of names is blamed on the newcomer.
        for entry in sorted(entry_points(group="sweepd"), key=_built_in_first):
            self._load(entry)

    def _catalog(self, kind: str, hook: str, item_type: type[T]) -> Catalog[T]:
        catalog = Catalog(kind, hook, item_type, self.broken)
        self._catalogs.append(catalog)
        return catalog

    def _load(self, entry: EntryPoint) -> None:
        offered, error = [], None
        try:
            offered = self._offered_by(entry)
        except (Exception, SystemExit) as failure:
            error = self.broken[entry.name] = f"{type(failure).__name__}: {failure}"
        provides: dict[str, list[str]] = {}
        for catalog, item in offered:
            catalog.items[item.name] = item
            provides.setdefault(catalog.kind, []).append(item.name)
        self.listing.append(
            {
                "name": entry.name,
                "package": entry.dist.name if entry.dist else "",
                "version": entry.dist.version if entry.dist else "",
                "provides": provides,
                "error": error,
            }
        )

    def _offered_by(self, entry: EntryPoint) -> list[tuple[Catalog[Any], Any]]:
        # One manager for each plugin, because pluggy lets one exception abort a whole hook call.
        manager = pluggy.PluginManager("sweepd")
        manager.add_hookspecs(Hooks)
        manager.register(entry.load(), entry.name)
        manager.check_pending()
        offered = [
            (catalog, item)
            for catalog in self._catalogs
            for returned in getattr(manager.hook, catalog.hook)()
            for item in returned
        ]
        for catalog, item in offered:
            if not isinstance(item, catalog.item_type):
                raise TypeError(f"{catalog.hook} must return {catalog.item_type.__name__} objects")
            if item.name in catalog.items:
                raise ValueError(f"another plugin already has the {catalog.kind} {item.name!r}")
        return offered


def _built_in_first(entry: EntryPoint) -> tuple[bool, str]:
    return not entry.module.startswith("sweepd_plugins."), entry.name


@functools.cache
def installed_plugins() -> Plugins:
    return Plugins()
