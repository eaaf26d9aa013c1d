"""Released commits, installed from this repository's history."""

import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

RELEASES = [
    "199ca649ac1f2579647863d7df17962fd86efb50",
    "3ec3fc245082a012a7ae561343cf986405a0aa3d",
]
"""Oldest first. A commit that is added here is held to every test in tests/promises."""

_REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    commit: str
    python: Path
    """Its `-m sweepd` is the release, and so is every process that this starts."""
    packages: Path


def install(commit, folder):
    """Into an environment of its own, which borrows only third-party packages from this one."""
    source, home = Path(folder) / "source", Path(folder) / "venv"
    source.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", commit], cwd=_REPOSITORY, capture_output=True)
    if archive.returncode:
        fix = "a shallow clone needs `git fetch --unshallow`"
        raise LookupError(f"cannot read the release {commit}; {fix}: {archive.stderr.decode()}")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)

    venv.create(home, symlinks=True)
    python = home / "bin/python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # A folder named in a .pth file comes last, and its own .pth files are not read. So neither
    # the checkout nor its entry points are seen.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--quiet", "--offline", "--no-cache", "--no-deps", "--no-build-isolation"]
    uv = [sys.executable, "-m", "uv", "pip", "install", *options, "--compile-bytecode"]
    subprocess.run([*uv, "--python", python, source], check=True)
    return Release(commit, python, packages)
