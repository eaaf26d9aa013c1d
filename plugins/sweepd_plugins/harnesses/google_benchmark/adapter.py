"""Lists and runs the benchmarks of one build of a Google Benchmark project."""

from __future__ import annotations

import builtins
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from sweepd.plugin import Absent, Benchmark, Edited, Failed, HarnessAdapter, Side, Slice, Suite
from sweepd_plugins.harnesses.google_benchmark import cmake, sources
from sweepd_plugins.harnesses.google_benchmark.program import Program

MARKS = (b"RunSpecifiedBenchmarks", b"benchmark_list_tests", b"libbenchmark_main.so")
"""A program that runs benchmarks holds one of these, however it is linked."""


class Adapter(HarnessAdapter):
    def __init__(self, side: Side, suite: Suite) -> None:
        super().__init__(side, suite)
        self._open: tuple[Program, str] | None = None

    def list(self) -> builtins.list[Benchmark]:
        return [
            Benchmark(f"{title}:{name}", self._own.digest(name))
            for title, program in self._programs.items()
            for name in program.names
        ]

    def open(self, name: str) -> None:
        title, _, name = name.partition(":")
        program = self._programs.get(title)
        if not program or name not in program.names:
            raise Absent(f"This build has no {name} in {title}.")
        if self._heads and self._heads.digest(name) != self._own.digest(name):
            rebuilt = self._programs_with_heads.get(title)
            if not rebuilt:
                raise Edited("This build cannot be made with the head's version of the benchmark.")
            if name in rebuilt.names:  # otherwise the head has dropped it
                program = rebuilt
        self._open = program, name

    def run(self, iterations: int) -> Slice:
        assert self._open
        program, name = self._open
        try:
            return program.run(name, iterations)
        except Failed as error:
            if program in self._programs.values():
                raise
            raise Edited(f"The head's version does not work on this build: {error}") from None

    @cached_property
    def _own(self) -> sources.OwnCode:
        return sources.OwnCode(self.side.folder)

    @cached_property
    def _heads(self) -> sources.OwnCode | None:
        head = self.side.benchmarks_from
        return sources.OwnCode(head.folder) if head else None

    @cached_property
    def _programs(self) -> dict[str, Program]:
        if (self.side.folder / cmake.MANIFEST).exists():
            return self._programs_in(self.side.folder)
        files = _find_programs([self.side.folder, self.side.built], self.suite.paths or ["."])
        if not files:
            raise Failed("steps.build left no Google Benchmark program in any of suite.paths.")
        return {file.name: Program(self.side, file, self.suite.args) for file in files}

    def _programs_in(self, checkout: Path) -> dict[str, Program]:
        places = json.loads((checkout / cmake.MANIFEST).read_text())
        return {k: Program(self.side, checkout / v, self.suite.args) for k, v in places.items()}

    @cached_property
    def _programs_with_heads(self) -> dict[str, Program]:
        """This build's programs, made again with the head's benchmark files, if that works."""
        side, head = self.side, self.side.benchmarks_from
        assert head and self._heads
        if not (side.folder / cmake.MANIFEST).exists():
            return {}
        key = hashlib.sha256(repr((self.suite.paths, self.suite.args)).encode())
        key.update((side.folder / sources.BUILD_FOLDER / "CMakeCache.txt").read_bytes())
        for file in sources.project_files(side.folder):
            key.update(os.fsencode(file.relative_to(side.folder)) + file.read_bytes())
        for file in self._heads.files:
            key.update(os.fsencode(file) + (head.folder / file).read_bytes())
        cache = Path(side.env.get("SWEEPD_CACHE") or side.shared or side.scratch)
        place = cache / "google-benchmark" / key.hexdigest()[:32]
        place.mkdir(parents=True, exist_ok=True)
        copy, tried = place / "checkout", place / "tried"
        with (place / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the jobs of a round all come here at once
            if not tried.exists():
                self._build_copy(copy, head.folder, self._heads.files)
                tried.touch()
        return self._programs_in(copy) if (copy / cmake.MANIFEST).exists() else {}

    def _build_copy(self, copy: Path, head: Path, files: Sequence[Path]) -> None:
        shutil.rmtree(copy, ignore_errors=True)
        ignore = shutil.ignore_patterns(".git", sources.BUILD_FOLDER)
        shutil.copytree(self.side.folder, copy, symlinks=True, ignore=ignore)
        for file in files:
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            (copy / file).unlink(missing_ok=True)
            shutil.copyfile(head / file, copy / file)
        try:
            paths, args = self.suite.paths, self.suite.args
            cmake.build_programs(copy, paths, args, self.side.env, self.side.start)
        except cmake.BuildError:
            shutil.rmtree(copy)


def _find_programs(roots: Sequence[Path], paths: Sequence[str]) -> builtins.list[Path]:
    """Return the programs that a sweep's own build has left at or below `paths`."""
    found = []
    for place in (root / path for root in roots for path in paths):
        if place.is_file():
            found.append(place)
        for file in sorted(place.rglob("*")):
            if file.is_file() and os.access(file, os.X_OK) and ".so" not in file.suffixes:
                content = file.read_bytes()
                if content.startswith(b"\x7fELF") and any(mark in content for mark in MARKS):
                    found.append(file)
    return found
