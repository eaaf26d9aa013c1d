"""Reads Go's test files: which packages have benchmarks, and what each benchmark is made of."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BENCHMARK = re.compile(r"^func (Benchmark(?![a-z])\w*)\(\s*(?:\w+\s+)?\*(?:\w+\.)?B\s*\)", re.M)
TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S|\n""", re.S
)
ENDS_STATEMENT = re.compile(r"""[\w)\]}"'`].*""", re.S)
ALWAYS_RUN = ("TestMain", "init")


def packages(folder: Path, patterns: Sequence[str]) -> list[str]:
    """Return the folders with benchmarks that patterns such as `./...` match, in any module."""
    found = []
    for pattern in patterns or ["./..."]:
        for parent, children, _ in os.walk(folder / pattern.removesuffix("...")):
            children[:] = sorted(
                child
                for child in children
                if pattern.endswith("...")
                and not child.startswith((".", "_"))
                and child not in ("testdata", "vendor", "node_modules")
            )
            if benchmark_functions(Path(parent)):
                found.append(os.path.relpath(parent, folder))
    return list(dict.fromkeys(found))


def benchmark_functions(package: Path) -> list[str]:
    files = sorted(package.glob("[!._]*_test.go"))
    return [name for file in files for name in BENCHMARK.findall(_read(file))]


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


@dataclass(frozen=True)
class Declaration:
    file: str
    tokens: tuple[str, ...]


@dataclass(frozen=True)
class OwnCode:
    """What a benchmark function uses of its package's test files and data."""

    code: str
    """A digest of the declarations and embedded files, without comments or spacing."""
    data: str
    """A digest of the files that it may read as it runs."""
    files: frozenset[str]
    """The test files and embedded files, as paths from the package."""


class Declarations:
    """The top-level declarations of a package's test files, by name."""

    def __init__(self, checkout: Path, package: str, files: Sequence[str]) -> None:
        self._checkout, self._folder = checkout, checkout / package
        self._named: dict[str, list[Declaration]] = defaultdict(list)
        self._digests: dict[Path, str] = {}
        for file in files:
            for tokens in _split(_read(self._folder / file)):
                for name in _names(tokens):
                    self._named[name].append(Declaration(file, tuple(tokens)))

    def own_code(self, function: str) -> OwnCode | None:
        """Follow the names that a function uses. Return None if there is no such function."""
        if function not in self._named:
            return None
        used: set[Declaration] = set()
        words, pending = set(), {function, *ALWAYS_RUN}
        while pending:
            word = pending.pop()
            words.add(word)
            for declaration in self._named.get(word, ()):
                used.add(declaration)
                pending.update(set(declaration.tokens) - words)
        embedded = sorted({file for word in words for file in _embedded(self._folder, word)})
        data = sorted({file for word in words for file in self._data(word)})
        code = sorted(each.tokens for each in used)
        return OwnCode(
            _digest(repr([code, self._contents(embedded)]).encode()),
            _digest(repr(self._contents(data)).encode()),
            frozenset(each.file for each in used)
            | {os.path.relpath(file, self._folder) for file in embedded},
        )

    def is_flat(self, function: str) -> bool:
        """Tell whether a function surely has no sub-benchmarks: its `b` reaches no `Run`."""
        declarations = self._named.get(function, [])
        if len(declarations) != 1:
            return False
        _, _, _, parameter, *rest = declarations[0].tokens
        uses = [rest[i + 1 : i + 3] for i, token in enumerate(rest) if token == parameter]
        return parameter.isidentifier() and all(use[0] == "." and use[1] != "Run" for use in uses)

    def _data(self, token: str) -> Iterator[Path]:
        """Yield the file that a string names, or all of a `testdata` folder that it mentions."""
        if token[0] not in '"`' or os.path.isabs(text := token[1:-1]):
            return
        if os.path.isfile(self._folder / text):
            yield self._folder / text
        elif "testdata" in text:
            for folder in (self._folder, *self._folder.parents):
                if folder.is_relative_to(self._checkout):
                    yield from _files(folder / "testdata")

    def _contents(self, files: Sequence[Path]) -> list[tuple[str, str]]:
        for file in files:
            if file not in self._digests:
                self._digests[file] = _digest(file.read_bytes())
        return [(os.path.relpath(file, self._folder), self._digests[file]) for file in files]


def embedded_digest(file: Path) -> str:
    """Return a digest of what a Go file embeds, or nothing if it embeds nothing."""
    lines = [line.strip() for line in _read(file).splitlines()]
    embedded = sorted(each for line in lines for each in _embedded(file.parent, line))
    contents = [(each.name, _digest(each.read_bytes())) for each in embedded]
    return _digest(repr(contents).encode()) if contents else ""


def _embedded(folder: Path, comment: str) -> Iterator[Path]:
    if comment.startswith("//go:embed"):
        for pattern in re.findall(r'"[^"]+"|`[^`]+`|\S+', comment)[1:]:
            for match in folder.glob(pattern.strip('"`').removeprefix("all:")):
                yield from _files(match)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *path.rglob("*")) if each.is_file()]


def _split(source: str) -> Iterator[list[str]]:
    """Yield the tokens of each top-level declaration. Each line of a `var (...)` counts as one."""
    tokens: list[str] = []
    depth, group = 0, ""
    for token in TOKEN.findall(source + "\n"):
        if token.startswith(("//", "/*")) and not token.startswith(("//go:embed", "//go:no")):
            continue
        if token == "(" and tokens in (["var"], ["type"]):
            group, tokens = tokens[0], []
        elif token == ")" and group and not depth:
            if tokens:
                yield [group, *tokens]
            group, tokens = "", []
        elif token not in ("\n", ";"):
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            tokens.append(token.rstrip())
        elif tokens and ENDS_STATEMENT.fullmatch(tokens[-1]):
            if not depth:
                yield [group, *tokens] if group else tokens
                tokens = []
            elif tokens[0] == "const":  # its lines stay together, since they share an iota
                tokens.append(";")


def _names(tokens: list[str]) -> list[str]:
    """Return the names by which a declaration is reached. A method is reached by its type's."""
    kind, *rest = (token for token in tokens if not token.startswith("//"))
    if kind == "func" and rest[0] == "(":
        receiver = " ".join(rest[1 : rest.index(")")]).partition("[")[0]
        # The method's own name counts too, since the type may be declared outside the test files.
        return [receiver.split()[-1], rest[rest.index(")") + 1]]
    if kind in ("func", "type"):
        return rest[:1]
    if kind == "const" and rest[0] == "(":
        first = [name for before, name in zip(rest, rest[1:]) if before in ("(", ";", ",")]
        return [name for name in first if name.isidentifier() and name != "_"]
    if kind in ("var", "const"):
        left = rest[: rest.index("=")] if "=" in rest else rest
        return [name for before, name in zip([",", *left], left) if before == "," and name != "_"]
    return []
