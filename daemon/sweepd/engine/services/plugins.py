"""Finds plugins by entry point. A broken one is reported, and the rest work.

The built-in plugins of each kind are imported when that kind is first asked for, to start sooner.
"""

import functools
import threading
from collections.abc import Callable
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
BUILT_IN = "sweepd_plugins."


@dataclass
class Catalog(Generic[T]):
    """The things of one kind that plugins offer, by name."""

    kind: str
    package: str
    item_type: type[T]
    broken: dict[str, str]
    load_built_ins: Callable[[], None]
    loaded: dict[str, T] = field(default_factory=dict)

    @property
    def hook(self) -> str:
        return f"register_{self.package}"

    @property
    def items(self) -> dict[str, T]:
        self.load_built_ins()
        return self.loaded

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
        self._catalogs: list[Catalog[Any]] = []
        self._lock = threading.RLock()
        self._entries = sorted(entry_points(group="sweepd"), key=_built_in_first)
        self._provides: dict[EntryPoint, dict[str, list[str]]] = {}
        self._loaded_packages: set[str] = set()
        self.executors = self._catalog("executor", "executors", ExecutorType)
        self.storage = self._catalog("storage", "storage", StorageType)
        self.parsers = self._catalog("parser", "parsers", Parser)
        self.harnesses = self._catalog("harness", "harnesses", Harness)
        self.profilers = self._catalog("profiler", "profilers", Profiler)
        self.triggers: Catalog[TriggerType | RequestTrigger] = self._catalog(
            "trigger", "triggers", TriggerType
        )
        self.forges = self._catalog("forge", "forges", ForgeType)
        self.reporters = self._catalog("reporter", "reporters", ReporterType)
        self.tuners = self._catalog("tuner", "tuners", TunerType)
        self.triggers.loaded[TRIGGER_TYPE] = RequestTrigger()
        lazy = tuple(BUILT_IN + catalog.package for catalog in self._catalogs)
        for entry in self._entries:
            if not entry.module.startswith(lazy):
                self._load(entry)

    def _catalog(self, kind: str, package: str, item_type: type[T]) -> Catalog[T]:
        load = functools.partial(self._load_built_ins, package)
        catalog = Catalog(kind, package, item_type, self.broken, load)
        self._catalogs.append(catalog)
        return catalog

    def _load_built_ins(self, package: str) -> None:
        with self._lock:
            if package not in self._loaded_packages:
                self._loaded_packages.add(package)
                for entry in self._entries:
                    if entry.module.startswith(BUILT_IN + package):
                        self._load(entry)

    def load_all(self) -> "Plugins":
        for catalog in self._catalogs:
            catalog.load_built_ins()
        return self

    @property
    def listing(self) -> list[Json]:
        self.load_all()
        return [
            {
                "name": entry.name,
                "package": entry.dist.name if entry.dist else "",
                "version": entry.dist.version if entry.dist else "",
                "provides": self._provides.get(entry, {}),
                "error": None if entry in self._provides else self.broken[entry.name],
            }
            for entry in self._entries
        ]

    def _load(self, entry: EntryPoint) -> None:
        try:
            offered = self._offered_by(entry)
        except (Exception, SystemExit) as failure:
            self.broken[entry.name] = f"{type(failure).__name__}: {failure}"
            return
        provides = self._provides[entry] = {}
        for catalog, item in offered:
            catalog.loaded[item.name] = item
            provides.setdefault(catalog.kind, []).append(item.name)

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
            # This loads the built-ins of that kind first, so a clash is blamed on the newcomer.
            if item.name in catalog.items:
                raise ValueError(f"another plugin already has the {catalog.kind} {item.name!r}")
        return offered


def _built_in_first(entry: EntryPoint) -> tuple[bool, str]:
    return not entry.module.startswith(BUILT_IN), entry.name


@functools.cache
def installed_plugins() -> Plugins:
    return Plugins()
