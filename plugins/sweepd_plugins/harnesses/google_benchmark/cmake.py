"""Builds the benchmark programs of a CMake project. This is the default build."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweepd_plugins.harnesses.google_benchmark import sources

MANIFEST = Path(sources.BUILD_FOLDER, "programs.json")
OPTION = re.compile(r"^\s*\w*option\s*\(\s*(\w+)", re.I | re.M)
TURNS_ON_BENCHMARKS = re.compile(
    r"(?!(.*_)?(SYSTEM|DOWNLOAD|FETCH|EXTERNAL|INSTALL|RUN|DISABLE|SKIP|NO)_)"
    r"\w*BENCH(MARK)?(E?S|ING)?(_TESTS?|_ENABLED?)?",
    re.I,
)
LIBRARY = re.compile(r"(?:^-l|\blib)benchmark(?:_main)?(?:$|\.)")


class BuildError(Exception):
    """The project's benchmarks could not be built."""


def build_programs(
    checkout: Path,
    paths: Sequence[str],
    args: Sequence[str],
    env: Mapping[str, str],
    start: Callable[..., subprocess.Popen[Any]],
) -> None:
    """Build the programs that `paths` name, and write their places into the manifest."""
    if (
        not shutil.which("cmake", path=env.get("PATH"))
        or not (checkout / "CMakeLists.txt").exists()
    ):
        raise BuildError(
            "The default build needs cmake on PATH and a CMakeLists.txt at the project's top. "
            "To build in another way, set steps.build, and name the programs in suite.paths."
        )
    env, tree = dict(env), checkout / sources.BUILD_FOLDER
    options = [
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",  # a copy of the build must load its own libraries
        "-DBENCHMARK_ENABLE_TESTING=OFF",
        *(f"-D{name}=ON" for name in benchmark_options(checkout)),
    ]
    for flags in ("CFLAGS", "CXXFLAGS"):  # moving a function must not change its speed
        env[flags] = f"-falign-functions=64 {env.get(flags, '')}"
    if shutil.which("ccache", path=env.get("PATH")):
        options += [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX")]
        env["CCACHE_BASEDIR"] = str(checkout)
        if "SWEEPD_CACHE" in env:
            env.setdefault("CCACHE_DIR", os.path.join(env["SWEEPD_CACHE"], "ccache"))

    def cmake(*argv: str) -> None:
        if status := start(["cmake", *argv], cwd=checkout, env=env).wait():
            raise BuildError(f"cmake {' '.join(argv)} exited with status {status}.")

    api = tree / ".cmake/api/v1"
    (api / "query").mkdir(parents=True, exist_ok=True)
    (api / "query/codemodel-v2").touch()
    cmake("-S", ".", "-B", tree.name, *options, *(arg for arg in args if arg.startswith("-D")))
    targets = [each for each in _targets(api / "reply") if _is_wanted(each, checkout, paths)]
    if not targets:
        raise BuildError(
            f"CMake has no program that uses Google Benchmark in {', '.join(paths) or '.'}. See "
            'that the library is installed, or add the option for it to suite.args: "-DNAME=ON".'
        )
    jobs = env.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    names = [each["name"] for each in targets]
    cmake("--build", tree.name, "--config", "Release", "--parallel", jobs, "--target", *names)
    programs = [os.path.relpath(tree / each["artifacts"][0]["path"], checkout) for each in targets]
    (checkout / MANIFEST).write_text(json.dumps(dict(sorted(zip(names, programs)))))


def benchmark_options(checkout: Path) -> list[str]:
    """Return the project's options that turn its benchmarks on, such as `BUILD_BENCHMARKS`."""
    names = {
        name
        for file in sources.project_files(checkout)
        if file.name == "CMakeLists.txt" or file.suffix == ".cmake"
        for name in OPTION.findall(file.read_text(encoding="utf-8", errors="replace"))
    }
    return sorted(filter(TURNS_ON_BENCHMARKS.fullmatch, names))


def _targets(reply: Path) -> Iterator[dict[str, Any]]:
    """Yield the targets that CMake's file API describes."""
    model = json.loads(next(reply.glob("codemodel-v2-*.json")).read_bytes())
    for configuration in model["configurations"]:
        if len(model["configurations"]) == 1 or configuration["name"] == "Release":
            for target in configuration["targets"]:
                yield json.loads((reply / target["jsonFile"]).read_bytes())


def _is_wanted(target: dict[str, Any], checkout: Path, paths: Sequence[str]) -> bool:
    if target["type"] != "EXECUTABLE":
        return False
    if target["name"] in paths:
        return True
    if paths and not any(Path(target["paths"]["source"]).is_relative_to(each) for each in paths):
        return False
    files = [checkout / each["path"] for each in target["sources"]]
    files = [file for file in files if file.is_file()]
    links = target.get("link", {}).get("commandFragments", ())
    # A project may link the library into all its programs, so linking it is not enough.
    return any(map(sources.uses_the_library, files)) or (
        any(LIBRARY.search(each["fragment"]) for each in links)
        and any(re.search(rb"\bBENCHMARK\w*\(|benchmark::", file.read_bytes()) for file in files)
    )


def build(paths: Sequence[str], args: Sequence[str]) -> None:
    try:
        build_programs(Path.cwd(), paths, args, os.environ, subprocess.Popen)
    except BuildError as error:
        sys.exit(str(error))
