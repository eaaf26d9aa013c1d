"""Runs criterion's benchmarks through the hook that the build compiled into it."""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweepd.plugin import (
    Absent,
    Benchmark,
    Edited,
    Failed,
    HarnessAdapter,
    Reading,
    Side,
    Slice,
    Suite,
)
from sweepd_plugins.harnesses.criterion.builder import INDEX, Builder, BuildError
from sweepd_plugins.harnesses.criterion.edits import only_adds

SEPARATOR = "::"
"""Stands between a program's label and criterion's own name for a benchmark."""

_ORDER = "criterion-order.json"
_NANOSECOND = 1e-9
_REBUILDS_KEPT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Program:
    """A compiled bench target."""

    path: Path
    checkout: Path
    package: str
    """Its package's folder in the checkout, where Cargo would run it."""
    files: dict[str, str]
    """A digest of each of its own source and data files."""


def _read_index(built: Path, checkout: Path) -> dict[str, Program]:
    """Return a build's programs by their labels."""
    if not (built / INDEX).exists():
        raise Failed(
            "steps.build: criterion needs sweepd's own build, which lets it choose the number of "
            "iterations; remove steps.build, and put Cargo's options in suite.args"
        )
    index = json.loads((built / INDEX).read_text(encoding="utf-8"))
    return {
        label: Program(built / each["path"], checkout, each["folder"], each["files"])
        for label, each in index.items()
    }


class Walk:
    """A running program, which stops at each of its benchmarks in turn and cannot go back."""

    def __init__(self, side: Side, program: Program) -> None:
        (their_commands, commands), (replies, their_replies) = os.pipe(), os.pipe()
        self._commands = os.fdopen(commands, "wb", buffering=0)
        self._replies = os.fdopen(replies, encoding="utf-8")
        folder = program.checkout / program.package
        env = {
            "SWEEPD_COMMANDS": str(their_commands),
            "SWEEPD_REPLIES": str(their_replies),
            "CARGO_MANIFEST_DIR": str(folder),
            # Without a home, criterion runs `cargo metadata` to find one.
            "CRITERION_HOME": str(side.scratch / "criterion"),
        }
        try:
            self._process = side.start(
                [program.path, "--bench", "--noplot"],
                env=env,
                cwd=folder,
                pass_fds=(their_commands, their_replies),
            )
        finally:
            os.close(their_commands)
            os.close(their_replies)
        self._name = program.path.name
        self.reached: set[str] = set()

    def benchmarks(self) -> Iterator[str]:
        """Go on from benchmark to benchmark, and yield the name of each while it is ready."""
        while line := self.ask("next" if self.reached else ""):
            name = line.removeprefix("at ")
            self.reached.add(name)
            yield name

    def ask(self, command: str) -> str:
        """Send a command, if any, and return the reply. It is empty if the program has finished."""
        if command:
            with contextlib.suppress(BrokenPipeError):
                self._commands.write(f"{command}\n".encode())
        line = self._replies.readline().rstrip("\n")
        if not line and (status := self._process.wait()):
            ending = f"status {status}" if status > 0 else f"signal {-status}"
            raise Failed(f"the bench target {self._name} ended with {ending}")
        return line

    def end(self) -> None:
        self._commands.close()
        self._process.wait()
        self._replies.close()


class Adapter(HarnessAdapter):
    def __init__(self, side: Side, suite: Suite) -> None:
        super().__init__(side, suite)
        self._walks: dict[Path, Walk] = {}
        self._open: Walk | None = None
        self._like_heads: dict[str, Program | None] = {}

    def list(self) -> builtins.list[Benchmark]:
        found = []
        for label, program in _read_index(self.side.built, self.side.folder).items():
            walk = Walk(self.side, program)
            names = dict.fromkeys(walk.benchmarks())
            walk.end()
            found += [Benchmark(label + SEPARATOR + name, _digest(program.files)) for name in names]
        with contextlib.suppress(OSError):  # The order only saves time.
            (self.side.built / _ORDER).write_text(json.dumps([each.name for each in found]))
        return found

    def start(self, names: Sequence[str]) -> Sequence[str] | None:
        """Ask for the programs' own order, in which one process serves many benchmarks."""
        path, wanted = self.side.built / _ORDER, set(names)
        listed = json.loads(path.read_text()) if path.exists() else []
        return [*dict.fromkeys([*(name for name in listed if name in wanted), *names])]

    def open(self, name: str) -> None:
        label, _, own_name = name.partition(SEPARATOR)
        if label not in self._like_heads:
            self._like_heads[label] = self._like_head(label)
        program, own = self._like_heads[label], self._own_program(label)
        if program and self._reach(program, own_name):
            return
        if program == own or not self._reach(own, own_name):
            raise Absent(f"the bench target {label} has no benchmark {own_name}")
        if not program:
            raise Edited(f"the bench target {label} changed, and cannot be built with the base")
        # Only the base has this benchmark, so its own program serves.

    def run(self, iterations: int) -> Slice:
        assert self._open
        if not (reply := self._open.ask(str(iterations))):
            raise Failed("the benchmark ended its program")
        *numbers, unit = reply.split(" ", 4)
        elapsed, waited, cpu, value = map(float, numbers)
        # A measurement of the project's own may be no time, such as a count of cycles.
        figures = [] if unit == "ns" else [Reading("measurement", value / iterations, unit)]
        timed = value if unit == "ns" else elapsed
        if timed > elapsed:  # `iter_custom` may report a time that was not spent here
            elapsed, waited, cpu = timed, 0, timed
        # The hook sees only the whole call, which also holds the benchmark's untimed setup.
        share = timed / max(elapsed, 1) * _NANOSECOND
        return Slice(timed * _NANOSECOND, iterations, cpu * share, figures, waited * share)

    def stop(self) -> None:
        while self._walks:
            self._walks.popitem()[1].end()

    def _reach(self, program: Program, name: str) -> bool:
        """Bring a process of the program to this benchmark. Return False if it has none."""
        walk = self._walks.get(program.path)
        if not walk or name in walk.reached:
            self.stop()  # A waiting process may hold large inputs.
            walk = self._walks[program.path] = Walk(self.side, program)
        self._open = walk
        return name in walk.benchmarks()

    def _own_program(self, label: str) -> Program:
        programs = _read_index(self.side.built, self.side.folder)
        if label not in programs:
            raise Absent(f"this build has no bench target {label}")
        return programs[label]

    def _like_head(self, label: str) -> Program | None:
        """Return a program of this build's code whose benchmarks are the head's, if any can be."""
        own, head_side = self._own_program(label), self.side.benchmarks_from
        head = head_side and _read_index(head_side.built, head_side.folder).get(label)
        if not head or all(_is_kept(name, own, head) for name in own.files):
            return own
        return self._rebuilt(label, own, head)

    def _rebuilt(self, label: str, own: Program, head: Program) -> Program | None:
        """Build a copy of this checkout with the head's benchmarks, once for all jobs."""
        cache = Path(self.side.env.get("SWEEPD_CACHE") or self.side.shared or self.side.scratch)
        rebuilds = cache / "criterion-rebuilds"
        rebuilds.mkdir(parents=True, exist_ok=True)
        # A run has its own copy of each build, so no other run's code can have this key.
        home = rebuilds / _digest([str(own.path), own.path.stat().st_ctime_ns, head.files])
        checkout, built = home / "checkout", home / "built"
        with (rebuilds / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for old in rebuilds.glob("*/tried"):
                if old.stat().st_mtime < time.time() - _REBUILDS_KEPT_SECONDS:
                    shutil.rmtree(old.parent)
            if not (home / "tried").exists():
                shutil.rmtree(home, ignore_errors=True)
                _copy_with_benchmarks(own, head, checkout)
                builder = Builder(checkout, built, cache, self.side.env, self.side.start)
                try:
                    builder.build([label], self.suite.args)
                except BuildError as error:
                    with self.side.log.open("a", encoding="utf-8") as log:
                        print(error, file=log)
            (home / "tried").touch()
        return _read_index(built, checkout).get(label) if (built / INDEX).exists() else None


def _is_kept(name: str, base: Program, head: Program) -> bool:
    """Whether the head leaves one of the base's files as it was, or only adds to its code."""
    if base.files[name] == head.files.get(name):
        return True
    if not name.endswith(".rs") or name not in head.files:
        return False
    old, new = ((each.checkout / name).read_text("utf-8") for each in (base, head))
    return only_adds(old, new)


def _copy_with_benchmarks(base: Program, head: Program, copy: Path) -> None:
    def unwanted(folder: str, names: list[str]) -> list[str]:
        return [".git", "target"] if "Cargo.toml" in names else [".git"]

    shutil.copytree(base.checkout, copy, symlinks=True, ignore=unwanted)
    for name in base.files.keys() | head.files.keys():
        (copy / name).unlink(missing_ok=True)
    for name in head.files:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(head.checkout / name, copy / name)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
