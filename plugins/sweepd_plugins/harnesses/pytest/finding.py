"""Finds the files that hold pytest benchmarks, by reading their text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from sweepd_plugins.harnesses.python.sources import source_files

_FIXTURES = frozenset({"benchmark", "codspeed_benchmark", "benchmark_weave"})
_MARKER = re.compile(r"mark\.(codspeed_)?benchmark\b")
_FUNCTION = re.compile(r"^[ \t]*(?:async +)?def +(\w+)\s*\((.*?)\)\s*(?:->[^\n]*)?:", re.M | re.S)
_TEST_NAME = re.compile(r"test|bench|perf|time_")
_TEST_FOLDER = re.compile(
    r"[_-]?((micro|py)?(tests?|bench(es|marks?|marking)?|perf(ormance)?|unit|codspeed)[_-]?)+",
    re.IGNORECASE,
)
_COPIES = {"build", "dist", "third_party", "vendor", "_vendor"}


def find_suite(folder: Path) -> list[str]:
    """Return the folders of a project's benchmarks, so that files which are added later count."""
    files = [f for f in benchmark_files(folder, ["."]) if _COPIES.isdisjoint(f.parts[:-1])]
    places = {file.parent if file.parent.parts else file for file in files}
    return sorted(str(place) for place in places if places.isdisjoint(place.parents))


def benchmark_files(folder: Path, paths: Iterable[str]) -> list[Path]:
    """Return the files among these paths that may hold benchmarks, whatever their names are."""
    found: dict[Path, None] = {}
    for path in paths:
        if (folder / path).is_file():
            found[Path(path)] = None
            continue
        files = [f.relative_to(folder) for f in source_files(folder / path) if f.suffix == ".py"]
        conftests = {parent / "conftest.py" for file in files for parent in file.parents}
        texts = {file: _read(folder / file) for file in conftests}
        fixtures = _fixtures_that_benchmark("\n".join(texts.values()), _FIXTURES)
        marking = {file.parent for file, text in texts.items() if _MARKER.search(text)}
        for file in files:
            if file not in conftests:
                is_marked = file.name.startswith("test") and not marking.isdisjoint(file.parents)
                if _has_benchmarks(file, _read(folder / file), fixtures) or is_marked:
                    found[file] = None
    return list(found)


def own_paths(folder: Path, files: Iterable[Path]) -> set[Path]:
    """Return the files and folders that belong to these benchmarks, and not to the project.

    A folder with a name such as `tests` belongs to them whole. Elsewhere, their neighbours may be
    the very code that they measure.
    """
    paths = set()
    for file in files:
        folders = [parent for parent in file.parents if _TEST_FOLDER.fullmatch(parent.name)]
        paths.add(folders[-1] if folders else file)
        paths.update(parent / "conftest.py" for parent in file.parents)
    return {path for path in paths if (folder / path).exists()}


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _users(text: str, fixtures: frozenset[str]) -> set[str]:
    """Return the functions that take one of these fixtures."""
    if not any(fixture in text for fixture in fixtures):
        return set()
    return {
        name
        for name, arguments in _FUNCTION.findall(text)
        if not fixtures.isdisjoint(re.findall(r"(?:^|,)\s*(\w+)", re.sub("#.*", "", arguments)))
    }


def _fixtures_that_benchmark(text: str, known: frozenset[str]) -> frozenset[str]:
    wider = known | _users(text, known)
    return known if wider == known else _fixtures_that_benchmark(text, wider)


def _has_benchmarks(file: Path, text: str, fixtures: frozenset[str]) -> bool:
    if "bench" in text and _MARKER.search(text) and "pytest" in text:
        return True
    users = _users(text, fixtures)
    # Programs that run benchmarks also have arguments called `benchmark`.
    if any(name.startswith("test") for name in users):
        return True
    is_test_file = _TEST_NAME.search(file.name) and "pytest" in text and "def test" in text
    return bool(users) and bool(is_test_file or any(n.startswith("bench") for n in users))
