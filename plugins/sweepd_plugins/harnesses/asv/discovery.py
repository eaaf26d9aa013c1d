"""Finds and names the benchmarks of an asv suite, by the rules of asv."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from sweepd_plugins.harnesses.python.worker import (
    Unmeasured,
    describe,
    seed_random,
    set_loaded_objects_aside,
)

_KIND = re.compile(r"(time|timeraw|mem|peakmem|track)_.|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_].")


class Case(NamedTuple):
    """A benchmark function with one combination of its parameters."""

    kind: str
    module: ModuleType
    owner: type | None
    attribute: str
    params: tuple[Any, ...]

    def sources(self) -> list[Any]:
        """Return the function, a new instance of any class, and the module. Each has attributes."""
        holders = [self.owner(), self.module] if self.owner else [self.module]
        return [getattr(holders[0], self.attribute), *holders]


def attribute_of(sources: list[Any], name: str, default: Any = None) -> Any:
    values = (getattr(source, name, None) for source in sources)
    return next((value for value in values if value is not None), default)


def _labels(values: list[Any]) -> list[str]:
    """Return each value as asv prints it, without an address, and numbered if it has a twin."""
    texts = [re.sub(r"^(<.*) at 0x[0-9a-fA-F]+>$", r"\1>", repr(value)) for value in values]
    texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(text.split())) for text in texts]
    return [
        f"{text} ({texts[:index].count(text)})" if texts.count(text) > 1 else text
        for index, text in enumerate(texts)
    ]


def _cases_in(module: ModuleType) -> Iterator[tuple[str, Case]]:
    prefix = module.__name__.split(".")[1:]
    for key, value in list(vars(module).items()):
        if key.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield from _cases_of(module, None, key, value, [*prefix, value.__name__])
        elif inspect.isclass(value) and not inspect.isabstract(value):
            for attribute in dir(value):
                member = getattr(value, attribute, None)
                if inspect.isfunction(member) or inspect.ismethod(member):
                    path = [*prefix, value.__name__, attribute]
                    yield from _cases_of(module, value, attribute, member, path)


def _cases_of(
    module: ModuleType, owner: type | None, attribute: str, function: Any, path: list[str]
) -> Iterator[tuple[str, Case]]:
    chosen = getattr(function, "benchmark_name", None)
    kind = _KIND.match(chosen.rpartition(".")[2] if chosen else attribute)
    if not kind or getattr(function, "skip_benchmark", False):
        return
    name = chosen or ".".join(path)
    case = Case((kind[1] or kind[2]).lower(), module, owner, attribute, ())
    params = list(attribute_of(case.sources(), "params", ()))
    if params and not isinstance(params[0], (list, tuple)):
        params = [params]
    axes = [list(zip(_labels(values), values)) for values in map(list, params)]
    for combination in itertools.product(*axes):
        labels = f"({', '.join(label for label, _ in combination)})" if axes else ""
        yield name + labels, case._replace(params=tuple(value for _, value in combination))


class Suite:
    """The package of benchmarks. Its modules are imported only as they are needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cases: dict[str, Case] = {}
        self.broken: dict[str, Unmeasured] = {}
        self._loaded: set[str] = set()
        self._modules = list(self._modules_in(root, "")) if root.is_dir() else []

    def _modules_in(self, folder: Path, name: str) -> Iterator[str]:
        yield name
        for each in pkgutil.iter_modules([str(folder)], f"{name}." if name else ""):
            below = folder / each.name.rpartition(".")[2]
            yield from self._modules_in(below, each.name) if each.ispkg else [each.name]

    def _import(self, name: str) -> ModuleType:
        if not self._loaded:
            # The folder above stays off the path, since it may hide the project's own packages.
            finder = importlib.machinery.PathFinder
            spec = finder.find_spec(self.root.name, [str(self.root.parent)])
            assert spec
            spec.submodule_search_locations = [str(self.root)]
            package = sys.modules[self.root.name] = importlib.util.module_from_spec(spec)
            if spec.origin and spec.loader:
                spec.loader.exec_module(package)
        self._loaded.add(name)
        return importlib.import_module(f"{self.root.name}.{name}".rstrip("."))

    def _load(self, module: str) -> None:
        if module in self._loaded:
            return
        try:
            seed_random()
            self.cases.update(_cases_in(self._import(module)))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self.broken[module] = Unmeasured("failed", f"cannot be imported: {describe(error)}")
        set_loaded_objects_aside()

    def load_all(self) -> None:
        for module in self._modules:
            self._load(module)

    def _has_chosen_names(self) -> bool:
        """Whether a benchmark may have a name that hides its module. Importing all can be slow."""
        return any(b"benchmark_name" in file.read_bytes() for file in self.root.rglob("*.py"))

    def find(self, name: str) -> Case:
        likely = [each for each in self._modules if f"{name}.".startswith(f"{each}.")]
        for module in likely[-1:]:
            self._load(module)
            if module in self.broken:
                raise self.broken[module]
        if name not in self.cases and self._has_chosen_names():
            self.load_all()
        if name not in self.cases:
            raise self.broken.get("", Unmeasured("absent", "this build has no such benchmark"))
        return self.cases[name]
