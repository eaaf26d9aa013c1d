"""Builds a checkout's criterion programs, with sweepd's hook compiled into criterion.

This file is the build step, and Cargo also calls it as its wrapper of `rustc`. It needs only the
standard library of Python 3.9, and `hook.rs` beside it.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

INDEX = "criterion.json"
"""In `$SWEEPD_BUILT`: a description of each program by its label."""

_HOOKED_CRATES = ("criterion", "codspeed-criterion-compat-walltime")
# Every kind of benchmark passes through this function, from criterion 0.3.0 on.
_SAMPLING_FUNCTION = re.compile(r"pub\(crate\) fn common<M: Measurement[^{]*\{")
_HOOK_CALL = """
    let mut run = |n: u64| routine.bench(&criterion.measurement, &[n], parameter)[0];
    if sweepd::serve(id.id(), &criterion.measurement, &mut run) {
        return;
    }
"""
_NOT_SOURCES = {"target", "node_modules", "vendor", "third_party"}
# Python 3.9 cannot read TOML. This matches a key in any kind of table, or a renamed package.
_CRITERION_DEPENDENCY = re.compile(
    r"""(?: (?:^|[.{,]) [ \t]* ["']? [\w-]*criterion[\w-]* ["']? [ \t]* [=.\]]
          | \bpackage \s*=\s* ["'][\w-]*criterion )""",
    re.MULTILINE | re.VERBOSE,
)


class BuildError(Exception):
    """The programs could not be built. The message says why."""


def find_packages(top: Path) -> list[str]:
    """Return the folders of the packages that have criterion benchmarks."""
    found = []
    for folder, children, names in os.walk(top):
        children[:] = sorted(c for c in children if c not in _NOT_SOURCES and c[0] != ".")
        if "Cargo.toml" in names:
            manifest = Path(folder, "Cargo.toml").read_text(encoding="utf-8", errors="replace")
            has_own_main = re.search(r"\bharness\s*=\s*false", manifest)
            if has_own_main and _CRITERION_DEPENDENCY.search(manifest):
                found.append(os.path.relpath(folder, top))
    return found


class Builder:
    """Builds in one target folder that all checkouts share, so dependencies are compiled once."""

    def __init__(
        self,
        top: Path,
        built: Path,
        cache: Path,
        env: Mapping[str, str],
        start: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen,
    ) -> None:
        self._top, self._built, self._start = top.resolve(), built, start
        self._hook = Path(__file__).with_name("hook.rs").read_text(encoding="utf-8")
        # Cargo does not know of the hook, so it would keep a criterion that has an older one.
        self._home = cache / f"criterion-{_digest((self._hook + _HOOK_CALL).encode())[:12]}"
        self._env = {
            **env,
            "CARGO_TARGET_DIR": str(self._home / "target"),
            "CARGO_BUILD_BUILD_DIR": str(self._home / "target"),
            "RUSTC_WRAPPER": str(self._home / "wrapper"),
            "SWEEPD_RUSTC_WRAPPER": env.get("RUSTC_WRAPPER", ""),
            "SWEEPD_CRITERION_HOME": str(self._home),
            "SWEEPD_BUILT": str(built),
        }

    def build(self, paths: Sequence[str], args: Sequence[str]) -> None:
        """Build the bench targets that `paths` choose, and leave them and `INDEX` in `built`."""
        if not shutil.which("cargo", path=self._env.get("PATH")):
            raise BuildError("cargo is not on the build's PATH; install Rust, or add its folder")
        self._home.mkdir(parents=True, exist_ok=True)
        (self._built / "bin").mkdir(parents=True, exist_ok=True)
        programs: dict[str, Any] = {}
        # Another build would overwrite these programs before they are copied out.
        with (self._home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._install_wrapper()
            chosen = self._choose(paths)
            for folder, features in chosen:
                self._forget_local_packages(folder, [*_feature_options(features), *args])
            compiled: set[str] = set()
            for (folder, features), names in chosen.items():
                options = [f"--bench={name}" for name in names]
                options += _feature_options(features)
                programs.update(self._compile(folder, [*options, *args], compiled))
        index = dict(sorted(programs.items()))
        (self._built / INDEX).write_text(json.dumps(index), encoding="utf-8")

    def _install_wrapper(self) -> None:
        (self._home / "hook.rs").write_text(self._hook, encoding="utf-8")
        shutil.copyfile(__file__, self._home / "wrapper.py")
        command = shlex.join([sys.executable, "-IS", str(self._home / "wrapper.py"), "rustc"])
        (self._home / "wrapper").write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        (self._home / "wrapper").chmod(0o755)

    def _output(self, folder: Path, *argv: str) -> str:
        process = self._start(list(argv), cwd=folder, env=self._env, stdout=subprocess.PIPE)
        assert process.stdout
        with process.stdout:
            output = process.stdout.read().decode(errors="replace")
        if process.wait():
            raise BuildError(f"`{' '.join(argv[:2])}` failed in {self._relative(folder)}")
        return output

    def _metadata(self, folder: Path, *options: str) -> Any:
        return json.loads(self._output(folder, "cargo", "metadata", "--format-version=1", *options))

    def _relative(self, path: Path | str) -> str:
        return os.path.relpath(path, self._top)

    def _label(self, package: Path, target: str) -> str:
        return os.path.normpath(os.path.join(self._relative(package), target))

    def _choose(self, paths: Sequence[str]) -> dict[tuple[Path, tuple[str, ...]], list[str]]:
        """Return the targets' names, by their package's folder and the features that they need."""
        wanted = {os.path.normpath(path) for path in paths}
        chosen: dict[tuple[Path, tuple[str, ...]], list[str]] = defaultdict(list)
        matched: set[str] = set()
        packages = find_packages(self._top)
        for relative in packages:
            folder = (self._top / relative).resolve()
            # A folder stands for the packages below it, unless it has benchmarks of its own.
            above = {relative} | set(map(str, Path(relative).parents)).difference(packages)
            if wanted and not wanted & above and wanted.issubset(packages):
                continue
            for target in self._criterion_targets(folder):
                source = self._relative(target["src_path"])
                label = self._label(folder, target["name"])
                aliases = {*above, target["name"], label, source, os.path.dirname(source)}
                if not wanted or wanted & aliases:
                    matched |= aliases
                    features = tuple(target.get("required-features", ()))
                    chosen[folder, features].append(target["name"])
        if not chosen:
            raise BuildError(
                f"suite.paths: {', '.join(paths) or 'the checkout'} has no criterion benchmark; "
                "name a package's folder, or a bench target that has `harness = false`"
            )
        for path in sorted(wanted - matched):
            print(f"suite.paths: this build has no criterion benchmark in {path}", file=sys.stderr)
        return chosen

    def _criterion_targets(self, folder: Path) -> Iterator[Any]:
        for package in self._metadata(folder, "--no-deps")["packages"]:
            if Path(package["manifest_path"]).parent == folder:
                for target in package["targets"]:
                    is_bench = "bench" in target["kind"]
                    if is_bench and b"criterion" in Path(target["src_path"]).read_bytes().lower():
                        yield target

    def _forget_local_packages(self, folder: Path, args: Sequence[str]) -> None:
        """Cargo goes by files' times, so it would take another checkout's code for this one's."""
        host = self._output(folder, "cargo", "-vV").partition("host: ")[2].split()[0]
        features = _options(args, "--features", "-F") + [a for a in args if a == "--all-features"]
        graph = self._metadata(folder, f"--filter-platform={host}", *features)
        local = [f"--package={each['name']}" for each in graph["packages"] if not each["source"]]
        where = _options(args, "--target") + (_options(args, "--profile") or ["--profile=bench"])
        self._output(folder, "cargo", "clean", "--quiet", *where, *local)

    def _compile(
        self, folder: Path, options: Sequence[str], compiled: set[str]
    ) -> Iterator[tuple[str, Any]]:
        command = ["cargo", "bench", "--no-run", "--message-format=json-render-diagnostics"]
        lines = self._output(folder, *command, *options).splitlines()
        for message in (json.loads(line) for line in lines if line.startswith('{"reason"')):
            if message["reason"] != "compiler-artifact":
                continue
            target, program = message["target"], message["executable"]
            if not message["fresh"]:
                compiled.update(message["filenames"])
            elif "path+file:" in message["package_id"] and compiled.isdisjoint(
                message["filenames"]
            ):
                raise BuildError(f"Cargo kept {target['name']} from another build")
            if program and "bin" in target["kind"]:
                shutil.copy(program, self._built / "bin")
            elif program and "bench" in target["kind"]:
                label = self._label(folder, target["name"])
                copy = Path("programs", _digest(label.encode())[:8], target["name"])
                (self._built / copy).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(program, self._built / copy)
                code = self._own_files(Path(target["src_path"]), Path(f"{program}.d"), folder)
                yield label, {"path": str(copy), "folder": self._relative(folder), "files": code}

    def _own_files(self, main: Path, dependencies: Path, package: Path) -> dict[str, str]:
        """Return a digest of each of the program's source and data files, but not the library's."""
        files = {main}
        if main.parent != package and "src" not in main.relative_to(self._top).parts[-2:]:
            # Cargo names the modules from the top of the workspace, wherever that is.
            read = dependencies.read_text(encoding="utf-8", errors="replace").replace("\\ ", " ")
            modules = [line[:-1] for line in read.splitlines() if line.endswith(".rs:")]
            endings = tuple(os.path.normpath(module) for module in modules)
            for path in main.parent.rglob("*"):
                if path.is_file() and (path.suffix != ".rs" or str(path).endswith(endings)):
                    files.add(path)
        return {self._relative(path): _digest(path.read_bytes()) for path in sorted(files)}


def _feature_options(features: Sequence[str]) -> list[str]:
    return [f"--features={feature}" for feature in features]


def _options(args: Sequence[str], *names: str) -> list[str]:
    """Pick the options with these names out of `args`, each joined to its value."""
    joined = [f"{a}={b}" if a in names else a for a, b in zip(args, [*args[1:], ""])]
    return [word for word in joined if word.partition("=")[0] in names]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hooked_copy(library: Path, home: Path) -> Path:
    """Copy criterion's sources and add the hook. Return the copy of `library`, its `lib.rs`."""
    package = library.parent.parent
    copy = home / "sources" / f"{os.environ['CARGO_PKG_NAME']}-{os.environ['CARGO_PKG_VERSION']}"
    shutil.copytree(
        package / "src", copy / "src", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    analysis = copy / "src/analysis/mod.rs"
    source = analysis.read_text(encoding="utf-8") if analysis.exists() else ""
    source, count = _SAMPLING_FUNCTION.subn(lambda found: found[0] + _HOOK_CALL, source)
    if count != 1:
        sys.exit(f"sweepd cannot drive {copy.name}; it knows criterion 0.3 to 0.8")
    analysis.write_text(source + (home / "hook.rs").read_text(encoding="utf-8"), encoding="utf-8")
    # Cargo would compile it again next time if a source were newer than this compilation's start.
    for path in copy.rglob("*"):
        os.utime(path, (1, 1))
    return copy / "src" / library.name


def _wrap_rustc(argv: list[str]) -> None:
    env = os.environ
    if env.get("CARGO_PKG_NAME") in _HOOKED_CRATES:
        home = Path(env["SWEEPD_CRITERION_HOME"])
        argv = [
            str(_hooked_copy(Path(word), home)) if word.endswith("src/lib.rs") else word
            for word in argv
        ]
    # A benchmark that starts the package's own program must get this build's, not the cache's.
    for name in [name for name in env if name.startswith("CARGO_BIN_EXE_")]:
        env[name] = os.path.join(env["SWEEPD_BUILT"], "bin", os.path.basename(env[name]))
    if env["SWEEPD_RUSTC_WRAPPER"]:
        argv.insert(0, env["SWEEPD_RUSTC_WRAPPER"])
    os.execvp(argv[0], argv)


def main(command: str, *words: str) -> None:
    if command == "rustc":
        _wrap_rustc(list(words))
    built, cache = Path(os.environ["SWEEPD_BUILT"]), Path(os.environ["SWEEPD_CACHE"])
    try:
        Builder(Path.cwd(), built, cache, os.environ).build(*map(json.loads, words))
    except BuildError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
