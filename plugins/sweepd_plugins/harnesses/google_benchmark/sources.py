"""Reads a C++ project: which files hold its benchmarks, and what each benchmark is made of."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

BUILD_FOLDER = ".sweepd-build"
SUFFIXES = (".cc", ".cpp", ".cxx", ".c", ".cu", ".h", ".hh", ".hpp", ".hxx", ".inl", ".ipp")
INCLUDE = re.compile(rb'^\s*#\s*include\s*[<"]benchmark/benchmark\.h', re.M)
BENCHMARK_FOLDER = re.compile(r"(?:.*[-_]|micro|g)?(?:bench(?:mark)?(?:e?s|ing)?|perf)", re.I)
TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\#(?:\\\r?\n|[^\n])*|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|"""
    r"""\d[\w.']*|'(?:\\.|[^'\\\n])*'|\w+|::|\S""",
    re.S,
)
COMMON_WORDS = frozenset(
    {"benchmark", "State", "state", "std", "size_t", "const", "unsigned", "true", "false"}
    | {"bool", "char", "short", "int", "long", "float", "double"}
)
ALWAYS_USED = ("main", "operator", "using", "#")


def project_files(folder: Path) -> Iterator[Path]:
    """Yield a project's files, without its build trees and its copy of Google Benchmark."""
    for parent, children, files in os.walk(folder):
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".")
            and not os.path.exists(os.path.join(parent, child, "CMakeCache.txt"))
            and not os.path.exists(os.path.join(parent, child, "include/benchmark/benchmark.h"))
        )
        yield from filter(os.path.isfile, (Path(parent, file) for file in sorted(files)))


def uses_the_library(file: Path) -> bool:
    return file.suffix in SUFFIXES and bool(INCLUDE.search(file.read_bytes()))


def benchmark_files(folder: Path) -> list[Path]:
    """Return the sources that include the library, and the others in folders such as `bench`."""
    files = [file.relative_to(folder) for file in project_files(folder) if file.suffix in SUFFIXES]
    users = {file for file in files if uses_the_library(folder / file)}
    homes = {up for file in users for up in file.parents if BENCHMARK_FOLDER.fullmatch(up.name)}
    return [file for file in files if file in users or homes.intersection(file.parents)]


class OwnCode:
    """The declarations in a project's benchmark files. In doubt, one counts as a benchmark's."""

    def __init__(self, folder: Path) -> None:
        self.files = benchmark_files(folder)
        self._named: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        self._digests: dict[frozenset[str], str] = {}
        for file in self.files:
            for tokens in _split((folder / file).read_text("utf-8-sig", errors="replace")):
                for name in _names(tokens):
                    self._named[name].add(tuple(tokens))

    def digest(self, benchmark: str) -> str:
        """Return a digest of all that a benchmark's name leads to, without comments or spacing."""
        words = re.findall(r"\w+", benchmark)
        # A name that is made as the program runs leads nowhere, so all the code may be its own.
        is_known = bool(words) and words[0] in self._named
        roots = frozenset(self._named.keys() & words if is_known else self._named)
        if roots not in self._digests:
            used: set[tuple[str, ...]] = set()
            seen, pending = set(), {*roots, *ALWAYS_USED}
            while pending:
                seen.add(word := pending.pop())
                for tokens in self._named.get(word, set()) - used:
                    used.add(tokens)
                    pending.update(set(tokens) - seen)
            self._digests[roots] = hashlib.sha256(repr(sorted(used)).encode()).hexdigest()
        return self._digests[roots]


def _split(source: str) -> Iterator[list[str]]:
    """Yield the tokens of each declaration and directive that is outside any class or function."""
    tokens: list[str] = []
    depth = 0
    for match in TOKEN.finditer(source):
        token = match[0]
        if token.startswith(("//", "/*")):
            continue
        if token.startswith("#"):
            directive = ["#", *(each[0] for each in TOKEN.finditer(token[1:]))]
            if depth:
                tokens += directive
            elif directive[1:2] != ["include"]:
                yield directive
        elif not depth and (token == "}" or (token == "{" and "namespace" in tokens)):
            tokens = []
        else:
            tokens.append(token)
            depth += (token in ("(", "{")) - (token in (")", "}"))
            is_function = token == "}" and not {"struct", "enum", "="} & set(tokens[:3])
            if not depth and (token == ";" or is_function):
                yield tokens
                tokens = []
    if tokens:
        yield ["#", *tokens]


def _names(tokens: list[str]) -> set[str]:
    """Return the names by which a declaration may be reached."""
    if tokens[0] == "#":
        return set(tokens[2:3]) if tokens[1:2] == ["define"] else {"#"}
    if tokens[0].startswith("BENCHMARK") or (tokens[0].isupper() and tokens[1:2] == ["("]):
        # A macro that defines or registers a benchmark, perhaps under a name in quotes.
        head = tokens[1 : tokens.index("{") if "{" in tokens else None]
        quoted = re.findall(r"\w+", " ".join(token for token in head if token[0] == '"'))
        arguments = head[: head.index(")") if ")" in head else None]
        return {*quoted, *filter(str.isidentifier, arguments)} - COMMON_WORDS
    end = next((i for i, token in enumerate(tokens) if token == "{"), len(tokens) - 1)
    names = {"operator"} & set(tokens[:end])
    if tokens[:2] == ["using", "namespace"] or "RegisterBenchmark" in tokens:
        names.add("using")
    depth = 0
    for i, token in enumerate(tokens[:end]):
        depth += (token == "(") - (token == ")")
        is_declared = tokens[i + 1] in ("(", "{", "=", ";", "[", ":", ",", "final")
        is_its_class = tokens[i + 1] == "::" and "(" in tokens[i + 3 : i + 5]
        if not depth and token.isidentifier() and (is_declared or is_its_class):
            names.add(token)
    return names
