"""Compiles a test program for each Go package with benchmarks. This is also the default build."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from sweepd_plugins.harnesses.go import hook, sources

Run = Callable[..., "subprocess.CompletedProcess[str]"]

MANIFEST = "packages.json"
BUILD_FLAG = re.compile(r"--?(?:(race)|(tags|gcflags|asmflags|ldflags|mod|pgo))(=.*)?", re.S)
TEST_FLAG = re.compile(r"^--?(?=(?:short|bench)(?:=|$))")


class CompileError(Exception):
    """The Go toolchain is missing or unfit, or it refused a package."""


@dataclass(frozen=True)
class Package:
    program: str
    """The test program's name in the folder of the manifest."""
    files: Sequence[str]
    """The test files that the build constraints let in."""
    error: str = ""


def split_args(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """Divide the flags of `go test` into those for the build and those for the test program."""
    for_build, for_program = [], []
    remaining = iter(args)
    for arg in remaining:
        flag = BUILD_FLAG.fullmatch(arg)
        if not flag:
            for_program.append(TEST_FLAG.sub("-test.", arg))
        elif flag[2]:
            for_build.append(f"-{flag[2]}{flag[3] or '=' + next(remaining, '')}")
        else:
            for_build.append(arg)
    return for_build, for_program


class Compiler:
    def __init__(
        self, checkout: Path, args: Sequence[str], run: Run, env: Mapping[str, str], work: Path
    ) -> None:
        """`run` takes a command, a `cwd`, and an `env` to add to the one given here."""
        if not shutil.which("go", path=env.get("PATH")):
            raise CompileError("The go harness needs Go 1.19 or later, but go is not on PATH.")
        self._checkout, self._run, self._work = checkout, run, work
        self._go, self._env = "go", {}
        settings = json.loads(self._call(["env", "-json"], checkout))
        for cache in ("GOCACHE", "GOMODCACHE"):
            if not _is_usable(settings[cache]):
                self._env[cache] = os.path.join(env.get("SWEEPD_CACHE") or work, cache.lower())
        root = Path(settings["GOROOT"])
        if settings["GOMODCACHE"] and root.is_relative_to(settings["GOMODCACHE"]):
            # Go refuses an overlay below the module cache, where it downloads newer toolchains.
            (work / "goroot").symlink_to(root)
            root = work / "goroot"
            self._go = str(root / "bin/go")
            self._env.update(GOROOT=str(root), GOTOOLCHAIN="local")
        self._hook = self._write_hook(root / "src/testing", settings["GOVERSION"])
        self._flags = ["-trimpath", *split_args(args)[0]]
        self._flags += self._alignment([*settings["GOFLAGS"].split(), *self._flags])

    def compile_all(self, patterns: Sequence[str], into: Path) -> None:
        """Compile the packages and write their manifest. One that fails keeps its error there."""
        into.mkdir(parents=True, exist_ok=True)
        packages = {}
        for index, folder in enumerate(sources.packages(self._checkout, patterns)):
            files: list[str] = []
            try:
                listing = self._call(["list", "-e", "-json", *self._flags], self._checkout / folder)
                facts = json.loads(listing)
                files = [*facts.get("TestGoFiles", ()), *facts.get("XTestGoFiles", ())]
                if files or not facts.get("IgnoredGoFiles"):
                    self._compile(self._checkout / folder, into / f"{index}.test")
                    packages[folder] = Package(f"{index}.test", files)
            except CompileError as error:
                packages[folder] = Package("", files, str(error))
        (into / MANIFEST).write_text(json.dumps({k: asdict(v) for k, v in packages.items()}))

    def compile_with(self, package: str, program: Path, files: Mapping[str, Path | None]) -> None:
        """Compile one package, with some of its files replaced by others or taken away."""
        # An overlay would be cheaper than a copy, but Go 1.19 embeds the files on disk despite one.
        with tempfile.TemporaryDirectory(dir=self._work) as temporary:
            copy, ignore = Path(temporary, "checkout"), shutil.ignore_patterns(".git")
            shutil.copytree(self._checkout, copy, symlinks=True, ignore=ignore)
            for name, file in files.items():
                target = copy / package / name
                target.unlink(missing_ok=True)
                if file:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, target)
            self._compile(copy / package, program)

    def _compile(self, folder: Path, program: Path) -> None:
        folder, replace = folder.resolve(), dict(self._hook)
        for file in folder.glob("*_test.go"):
            if digest := sources.embedded_digest(file):
                # Go 1.19 keys its cache without a test's embedded files, and would reuse old ones.
                marked = self._work / file.name
                marked.write_bytes(file.read_bytes() + f"\n// embeds {digest}\n".encode())
                replace[str(file)] = str(marked)
        overlay = self._work / "overlay.json"
        overlay.write_text(json.dumps({"Replace": replace}))
        flags = ["-c", "-vet=off", f"-overlay={overlay}", f"-o={program}", *self._flags]
        self._call(["test", *flags], folder)

    def _write_hook(self, testing: Path, version: str) -> dict[str, str]:
        try:
            patched = hook.patched((testing / "benchmark.go").read_text(encoding="utf-8"))
        except ValueError as error:
            raise CompileError(f"The go harness does not support {version}: {error}") from None
        texts = {"benchmark.go": patched, "sweepd.go": hook.SOURCE}
        for name, text in texts.items():
            (self._work / name).write_text(text, encoding="utf-8")
        return {str(testing / name): str(self._work / name) for name in texts}

    def _alignment(self, flags: Sequence[str]) -> list[str]:
        """Start each function on a cache line, so that moving it does not change its speed."""
        usage = self._run([self._go, "tool", "link", "-help"], cwd=self._checkout, env=self._env)
        if "-funcalign" not in usage.stderr:
            return []
        given = [flag.partition("=")[2] for flag in flags if flag.startswith("-ldflags=")]
        return [" ".join(["-ldflags=-funcalign=64", *given[-1:]])]

    def _call(self, args: Sequence[str], folder: Path) -> str:
        done = self._run([self._go, *args], cwd=folder, env=self._env)
        if done.returncode:
            raise CompileError((done.stderr + done.stdout).strip())
        return done.stdout


def _is_usable(cache: str) -> bool:
    """Tell whether the user's own cache can be written, which it cannot be in a sandbox."""
    if not os.path.isabs(cache):
        return False
    nearest = next(each for each in (Path(cache), *Path(cache).parents) if os.path.exists(each))
    return os.access(nearest, os.W_OK)


def read_manifest(folder: Path) -> dict[str, Package]:
    return {k: Package(**v) for k, v in json.loads((folder / MANIFEST).read_text()).items()}


def build(paths: Sequence[str], args: Sequence[str]) -> None:
    """Compile the checkout's benchmarks into `$SWEEPD_BUILT`. Fail if no package compiles."""

    def run(
        argv: Sequence[str], cwd: Path, env: Mapping[str, str]
    ) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, **env}
        return subprocess.run(
            argv, cwd=cwd, env=env, capture_output=True, text=True, errors="replace"
        )

    into = Path(os.environ["SWEEPD_BUILT"]).absolute() / "go"
    with tempfile.TemporaryDirectory() as work:
        try:
            Compiler(Path.cwd(), args, run, os.environ, Path(work)).compile_all(paths, into)
        except CompileError as error:
            sys.exit(str(error))
    packages = read_manifest(into)
    for folder, package in packages.items():
        print(f"{folder}: {package.error or 'compiled'}")
    if packages and all(package.error for package in packages.values()):
        sys.exit("No package with benchmarks compiles.")
