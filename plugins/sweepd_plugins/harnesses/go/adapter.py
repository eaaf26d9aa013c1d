"""Lists and runs the benchmarks of one build of a Go project."""

from __future__ import annotations

import builtins
import hashlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from sweepd.plugin import Absent, Benchmark, Edited, Failed, HarnessAdapter, Side, Slice, Suite
from sweepd_plugins.harnesses.go import sources
from sweepd_plugins.harnesses.go.compiler import (
    MANIFEST,
    CompileError,
    Compiler,
    Package,
    read_manifest,
    split_args,
)
from sweepd_plugins.harnesses.go.walk import Walk

NAME = re.compile(r"(?:(?P<package>.+?)\.)??(?P<path>(?P<function>Benchmark\w*)(?:[/#].*)?)")


class Build:
    """A side's test programs, and the code that they were made from."""

    def __init__(self, side: Side, suite: Suite) -> None:
        self.side, self._suite = side, suite
        self._kept = (side.shared or side.scratch) / _key(side.folder, side.built)
        self._declarations: dict[str, sources.Declarations] = {}
        self._own_code: dict[tuple[str, str], sources.OwnCode | None] = {}

    @cached_property
    def _compiler(self) -> Compiler:
        side, work = self.side, Path(tempfile.mkdtemp(dir=self.side.scratch))
        return Compiler(side.folder, self._suite.args, side.run, side.env, work)

    @cached_property
    def programs(self) -> Path:
        if (self.side.built / "go" / MANIFEST).exists():
            return self.side.built / "go"
        if not (self._kept / MANIFEST).exists():  # the sweep has a `steps.build` of its own
            try:
                self._compiler.compile_all(self._suite.paths, self._kept)
            except CompileError as error:
                raise Failed(str(error)) from None
        return self._kept

    @cached_property
    def packages(self) -> dict[str, Package]:
        return read_manifest(self.programs)

    def declarations(self, package: str) -> sources.Declarations:
        if package not in self._declarations:
            files = self.packages[package].files
            self._declarations[package] = sources.Declarations(self.side.folder, package, files)
        return self._declarations[package]

    def own_code(self, package: str, function: str) -> sources.OwnCode | None:
        if package not in self.packages:
            return None
        if (package, function) not in self._own_code:
            self._own_code[package, function] = self.declarations(package).own_code(function)
        return self._own_code[package, function]

    def compile_with(self, package: str, replace: Mapping[str, Path | None]) -> Path:
        """Return a package's program with other test files, or raise `CompileError`."""
        self._kept.mkdir(exist_ok=True)
        program = self._kept / f"{_key(package, sorted(replace.items()))}.test"
        refusal = program.with_suffix(".error")
        if not program.exists() and not refusal.exists():
            try:
                self._compiler.compile_with(package, program, replace)
            except CompileError as error:
                refusal.write_text(str(error), encoding="utf-8")
        if refusal.exists():
            raise CompileError(refusal.read_text(encoding="utf-8"))
        return program


class Adapter(HarnessAdapter):
    def __init__(self, side: Side, suite: Suite) -> None:
        super().__init__(side, suite)
        self._build = Build(side, suite)
        self._head = side.benchmarks_from and Build(side.benchmarks_from, suite)
        self._args = split_args(suite.args)[1]
        self._walk: Walk | None = None
        self._walking: tuple[Path, Path] | None = None

    def list(self) -> builtins.list[Benchmark]:
        found = []
        for package in self._build.packages:
            for path in self._paths_in(package):
                own = self._build.own_code(package, re.split("[/#]", path)[0])
                name = path if package == "." else f"{package}.{path}"
                found.append(Benchmark(name, _key(own.code, own.data) if own else ""))
        return found

    def _paths_in(self, package: str) -> Sequence[str]:
        """List a package. If it cannot run, list its functions, so that their failure shows."""
        folder, seen, is_whole = self.side.folder / package, dict[str, bool](), False
        try:
            while not is_whole:
                walk = self._begin_walk(self._own_program(package), folder)
                is_whole = walk.list(seen, self._build.declarations(package).is_flat)
        except Failed:
            return sources.benchmark_functions(folder)
        finally:
            self.stop()
        return [path for path, is_listed in seen.items() if is_listed]

    def open(self, name: str) -> None:
        parts = NAME.fullmatch(name)
        if not parts or (package := parts["package"] or ".") not in self._build.packages:
            raise Absent(f"This build has no {name}.")
        program, folder = self._own_program(package), self.side.folder / package
        own = self._build.own_code(package, parts["function"])
        heads = self._head and self._head.own_code(package, parts["function"])
        if self._head and own and heads and (own.code, own.data) != (heads.code, heads.data):
            self._open_heads(self._head, package, parts["path"], own, heads)
        else:
            self._find(program, folder, parts["path"])

    def _open_heads(
        self, head: Build, package: str, path: str, own: sources.OwnCode, heads: sources.OwnCode
    ) -> None:
        """Open the head's version of a benchmark, on this build's code."""
        program, folder = self._own_program(package), self.side.folder / package
        try:
            self._find(
                program if own.code == heads.code else self._with_tests_of(head, package, heads),
                folder if own.data == heads.data else head.side.folder / package,
                path,
            )
            self.run(1)
        except Absent:  # the head has dropped this sub-benchmark
            self.stop()
            self._find(program, folder, path)
        except (CompileError, Failed) as error:
            self.stop()
            self._find(program, folder, path)  # one that the head has added is absent, not edited
            self.close()
            raise Edited(f"The head's version does not work on this build: {error}") from None

    def _with_tests_of(self, head: Build, package: str, heads: sources.OwnCode) -> Path:
        """Compile with all the head's test files, or else with only those that a benchmark uses."""
        folder = head.side.folder / package
        used = {name: folder / name for name in heads.files}
        every: dict[str, Path | None] = dict.fromkeys(self._build.packages[package].files)
        every.update({name: folder / name for name in head.packages[package].files}, **used)
        try:
            return self._build.compile_with(package, every)
        except CompileError:
            return self._build.compile_with(package, used)

    def _own_program(self, package: str) -> Path:
        compiled = self._build.packages[package]
        if compiled.error:
            raise Failed(f"The package does not compile: {compiled.error}")
        return self._build.programs / compiled.program

    def _find(self, program: Path, folder: Path, path: str) -> None:
        if self._walk and self._walking == (program, folder) and self._walk.advance_to(path):
            return
        if not self._begin_walk(program, folder).advance_to(path):
            self.stop()
            raise Absent(f"This build has no {path}.")

    def _begin_walk(self, program: Path, folder: Path) -> Walk:
        self.stop()
        self._walk, self._walking = Walk(self.side, program, folder, self._args), (program, folder)
        return self._walk

    def run(self, iterations: int) -> Slice:
        assert self._walk
        return self._walk.run(iterations, self.side.stage)

    def close(self) -> None:
        if self._walk:
            self._walk.leave()

    def stop(self) -> None:
        walk, self._walk = self._walk, None
        if walk:
            walk.end()


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
