"""Digests a benchmark's own code, without running it.

That is its function and all that the function reaches by name: fixtures, helpers and constants in
its file and in the `conftest.py` files above it, and the modules that it imports from the
benchmarks' folders. Comments, layout and the file's other benchmarks make no difference.
"""

from __future__ import annotations

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sweepd_plugins.harnesses.python.sources import source_files

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# The harness uses these, though no benchmark names them.
_IMPLICIT = re.compile(r"(?i)(set_?up|tear_?down|pytest).*|params|param_names|number|\*")
_BENCHMARK_METHOD = re.compile(r"(?i)test|(time|timeraw|mem|peakmem|track)_")
_EVERY_BENCHMARK = ""


class _File:
    """A file's top-level statements, by the names that they define."""

    def __init__(self, path: Path) -> None:
        self.statements: dict[str, list[ast.AST]] = defaultdict(list)
        try:
            self.tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):
            self.tree = ast.parse("")
        for statement in self.tree.body:
            for name, node in _definitions(statement):
                self.statements[_EVERY_BENCHMARK if _IMPLICIT.fullmatch(name) else name].append(
                    node
                )


class Digests:
    def __init__(self, folder: Path, benchmark_paths: Sequence[Path]) -> None:
        self._folder = folder
        self._files: dict[Path, _File] = {}
        self._known: dict[tuple[Path, tuple[str, ...]], str] = {}
        self._helpers: dict[str, list[Path]] = defaultdict(list)
        for file in sorted({f for path in benchmark_paths for f in source_files(folder / path)}):
            if file.suffix == ".py":
                self._helpers[file.parent.name if file.stem == "__init__" else file.stem].append(
                    file
                )

    def of(self, file: Path, function: Sequence[str]) -> str:
        """Return the digest of a function, given its own name after those of its classes."""
        key = (file, tuple(function))
        if key not in self._known:
            text = "\n".join(map(ast.dump, self._reached(file, function)))
            self._known[key] = hashlib.sha256(text.encode()).hexdigest()[:16]
        return self._known[key]

    def _file(self, path: Path) -> _File:
        if path not in self._files:
            self._files[path] = _File(path)
        return self._files[path]

    def _reached(self, file: Path, function: Sequence[str]) -> Iterator[ast.AST]:
        paths = [file, *(parent / "conftest.py" for parent in file.parents)]
        scopes = [self._file(self._folder / path) for path in paths]
        names = [_EVERY_BENCHMARK, *function[:1]]
        seen, helpers = set(names), set()
        for name in names:
            nodes = [node for scope in scopes for node in scope.statements.get(name, ())]
            for node in nodes:
                parts = [node]
                if isinstance(node, ast.ClassDef):
                    parts = _without_other_benchmarks(node, function)
                for part in parts:
                    yield part
                    used = sorted(set(_names_used(part)) - seen)
                    seen.update(used)
                    names += used
                    for helper in self._imported_helpers(part):
                        if helper not in helpers:
                            helpers.add(helper)
                            nodes.append(self._file(helper).tree)

    def _imported_helpers(self, node: ast.AST) -> Iterator[Path]:
        for each in ast.walk(node):
            if isinstance(each, _IMPORTS):
                for name in (getattr(each, "module", None) or "", *(a.name for a in each.names)):
                    yield from self._helpers.get(name.rpartition(".")[2], ())


def _definitions(statement: ast.stmt) -> Iterable[tuple[str, ast.AST]]:
    if isinstance(statement, _IMPORTS):
        # Each name stands alone, so that importing one more changes no other benchmark.
        for alias in statement.names:
            alone = type(statement)(**{**dict(ast.iter_fields(statement)), "names": [alias]})
            yield (alias.asname or alias.name).partition(".")[0], alone
    elif isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        options = {
            keyword.arg: getattr(keyword.value, "value", None)
            for decorator in statement.decorator_list
            for keyword in getattr(decorator, "keywords", ())
        }
        yield _EVERY_BENCHMARK if options.get("autouse") else statement.name, statement
        if isinstance(options.get("name"), str):
            yield str(options["name"]), statement
    elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        ):
            plain = isinstance(target, ast.Name)
            yield target.id if plain else _EVERY_BENCHMARK, statement  # type: ignore[attr-defined]
    elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
        yield _EVERY_BENCHMARK, statement


def _without_other_benchmarks(node: ast.ClassDef, function: Sequence[str]) -> list[ast.AST]:
    called = {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
    members = [
        member
        for member in node.body
        if not (isinstance(member, _FUNCTIONS) and _BENCHMARK_METHOD.match(member.name))
        or member.name in (*function, *called)
    ]
    return [*node.decorator_list, *node.bases, *members]


def _names_used(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            yield each.id
        elif isinstance(each, ast.arg):
            yield each.arg
        elif isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value  # A string may name a fixture.
