"""Makes a worker import its build's code, and checks where each module really came from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path

_USUAL_ROOTS = ("src", "lib", "python")
_PACKAGES = re.compile(r"/(site|dist)-packages\b")
_FIX = "set steps.build to a script that installs the project in $SWEEPD_BUILT/site"


class ForeignCode(Exception):
    """A module of the project came from outside the build, so both builds would run the same."""


class OwnCode:
    def __init__(
        self, folder: Path, checkout: Path, built: Path, benchmark_paths: Sequence[Path]
    ) -> None:
        """`folder` is where the worker runs, which is the checkout or an overlay of it."""
        self._folder, self._site = folder, built / "site"
        self._inside = _prefixes(folder, checkout, built)
        self._benchmarks = _prefixes(*(folder / path for path in benchmark_paths))
        self._environment = _prefixes(Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib"))
        self._checked: set[str] = set()
        self._installed: dict[str, str] = {}
        self.is_used = False
        """Whether a module of the build has been imported, other than those of the benchmarks."""
        listed = built / "import-roots"
        found = listed.read_text().splitlines() if listed.exists() else []
        usual = [name for name in _USUAL_ROOTS if not (folder / name / "__init__.py").exists()]
        roots = [*(folder / name for name in found), self._site]
        roots += [*(folder / name for name in ([] if found else usual)), folder]
        roots += self._twins_of_editable_installs()
        self._roots = [root for root in dict.fromkeys(roots) if root.is_dir()]
        self._top_names = {name for root in self._roots for name in _names_in(root)}

    def put_first(self) -> None:
        """Put the build ahead of any installed copy, for this process and those that it starts."""
        roots = [str(root) for root in self._roots]
        sys.path[:] = roots + [entry for entry in sys.path if entry and entry not in roots]
        for name, first in ("PYTHONPATH", roots), ("PATH", [str(self._site / "bin")]):
            os.environ[name] = os.pathsep.join(filter(None, [*first, os.environ.get(name)]))
        # An editable install's finder would supply the modules that this build lacks.
        projects = {info.name.partition("-")[0] for info in self._site.glob("*.dist-info")}
        projects.update(name for name in self._top_names if self._owns(name))
        for finder, module in list(_editable_finders()):
            match = re.match(r"_+(?:editable_+(?:impl_)?)?(.+?)(?:_\d|_editable|$)", module)
            mapped = getattr(sys.modules.get(module), "MAPPING", ())
            if any(map(self._owns, mapped)) or (match and match[1] in projects):
                sys.meta_path.remove(finder)  # type: ignore[arg-type]

    def check(self) -> None:
        """Raise `ForeignCode` if a module that was imported since the last check is not ours."""
        for name in sorted(sys.modules.keys() - self._checked):
            file = _file_of(name)
            if file and not name.startswith("sweepd_plugins"):
                self._check(name, file)
            self._checked.add(name)

    def check_after_running(self) -> None:
        """Also refuse a benchmark that ran only an installed copy of a package of the checkout."""
        self.check()
        if self.is_used or not self._installed:
            return
        for pattern in ("*/*/__init__.py", "*/*/*/__init__.py"):
            for file in self._folder.glob(pattern):
                name = file.parent.name
                if name in self._installed and not (file.parents[1] / "__init__.py").exists():
                    raise ForeignCode(_message(name, self._installed[name]))
        self._installed.clear()

    def _check(self, name: str, file: str) -> None:
        if self._is_environment(file) and name.partition(".")[0] not in self._top_names:
            if "." not in name and _PACKAGES.search(file):
                self._installed[name] = file
            return
        real = os.path.realpath(file) + os.sep
        if real.startswith(self._inside):
            self.is_used |= not real.startswith(self._benchmarks)
        elif self._is_environment(file) and not _PACKAGES.search(file):
            return  # The standard library was there before the project's folders were.
        elif self._owns(name) or self._twin(Path(real)):
            raise ForeignCode(_message(name, file))

    def _is_environment(self, path: str) -> bool:
        return path.startswith(self._environment) or bool(_PACKAGES.search(path))

    def _owns(self, module: str) -> bool:
        """Say whether the build has this module, or a regular package that holds it."""
        parts = module.split(".")
        return parts[0] in self._top_names and any(
            _is_module(root.joinpath(*parts[: depth + 1]))
            for root in self._roots
            for depth in range(len(parts))
        )

    def _twin(self, path: Path) -> Path | None:
        """Return the build's counterpart of a path in a git working tree, if it has one."""
        if self._is_environment(str(path)):
            return None
        for top in (path, *path.parents):
            # A checkout on a remote host has no .git, and lies beside its $SWEEPD_BUILT.
            is_remote = top.name == "src" and os.path.isdir(top.with_name("built"))
            if is_remote or os.path.exists(top / ".git"):
                twin = self._folder / path.relative_to(top)
                return twin if twin.exists() else None
        return None

    def _twins_of_editable_installs(self) -> Iterator[Path]:
        """Yield the build's own copy of each folder that is imported from a working tree."""
        folders = [Path(entry) for entry in sys.path if os.path.isabs(entry)]
        for _, module in _editable_finders():
            mapping = getattr(sys.modules.get(module), "MAPPING", {})
            folders += [Path(path).parent for name, path in mapping.items() if "." not in name]
        for folder in folders:
            twin = self._twin(folder)
            if twin and _names_in(twin) & _names_in(folder):
                yield twin


def _message(name: str, file: str) -> str:
    return (
        f"the project's module {name} was imported from {file}, which is not part of this build; "
        f"remove what puts that folder on Python's path, or {_FIX}"
    )


def _prefixes(*paths: Path) -> tuple[str, ...]:
    return tuple({f"{form}{os.sep}" for path in paths for form in (path, os.path.realpath(path))})


def _editable_finders() -> Iterator[tuple[object, str]]:
    for finder in sys.meta_path:
        module = getattr(finder, "__module__", "")
        if "editable" in module:
            yield finder, module


def _file_of(name: str) -> str | None:
    """Return a loaded module's file, unless the name is only an alias of another module."""
    with contextlib.suppress(AttributeError):
        # An ordinary look-up would make a lazy module load.
        attributes = object.__getattribute__(sys.modules.get(name), "__dict__")
        file = attributes.get("__file__")
        if isinstance(file, str) and attributes.get("__name__") == name:
            return file
    return None


def _names_in(folder: Path) -> set[str]:
    return {entry.name.partition(".")[0] for entry in folder.glob("[!.]*")}


def _is_module(path: Path) -> bool:
    files = [f"{path}/__init__.py", *(f"{path}{suffix}" for suffix in all_suffixes())]
    return any(map(os.path.isfile, files))
