"""Finds a checkout's Python modules that an interpreter takes from elsewhere. Calls here block."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sweepd.model.base.errors import Refused, TryLater

MAX_PACKAGE_DEPTH = 4
PROBE_SECONDS = 60

# It imports none of the modules. For each that is found, it gives the module's path, and the
# folder that pip installed it from, if any. It has to run on any Python 3.
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import glob, importlib.util, json, os
from urllib.parse import unquote
found = []
for name in json.load(sys.stdin):
    try:
        spec = importlib.util.find_spec(name)
    except Exception:
        continue
    places = list(spec.submodule_search_locations or [spec.origin]) if spec else []
    for path in filter(os.path.isabs, filter(None, places)):
        origin = ""
        for file in glob.glob(glob.escape(os.path.dirname(path)) + "/*.dist-info/direct_url.json"):
            with open(file) as about, open(os.path.dirname(file) + "/RECORD") as record:
                if any(line.startswith((name + "/", name + ".")) for line in record):
                    origin = unquote(json.load(about)["url"]).partition("file://")[2]
        is_installed = "-packages/" in path or path.startswith(os.path.dirname(os.__file__))
        if origin or not is_installed:
            found.append([name, path, origin])
print("\\n" + json.dumps(found))
"""


class StrayModule(NamedTuple):
    name: str
    path: Path
    """Where the interpreter finds it."""
    home: Path
    """The folder of the checkout that holds the checkout's own version."""


def modules_in(checkout: Path) -> dict[str, list[Path]]:
    """The folders, shallowest first, that hold a module or a package of each name."""
    homes: dict[str, list[Path]] = {}
    for top, folders, files in os.walk(checkout):
        here = Path(top)
        depth = len(here.parts) - len(checkout.parts)
        stems = [name.removesuffix(".py") for name in files if name.endswith(".py")]
        folders[:] = [name for name in folders if name.isidentifier() or "-" in name]
        if "pyvenv.cfg" in files or here.name in ("node_modules", "site-packages"):
            folders.clear()
            continue
        if stems and depth:
            homes.setdefault(here.name, []).append(here.parent)
            # A namespace package may hold nothing but other packages.
            if depth > 1:
                homes.setdefault(here.parent.name, []).append(here.parent.parent)
        if depth >= MAX_PACKAGE_DEPTH or (depth and "__init__" in stems):
            folders.clear()
        else:
            for stem in stems:
                homes.setdefault(stem, []).append(here)
    return {
        name: sorted(set(places), key=lambda place: (len(place.parts), place))
        for name, places in homes.items()
        if name.isidentifier() and not name.startswith("__")
    }


def stray_modules(
    python: list[str],
    modules: Mapping[str, list[Path]],
    checkout: Path,
    other_copies: Sequence[Path],
    start: Path,
    env: Mapping[str, str],
) -> Iterator[StrayModule]:
    """Ask the interpreter that the command `python` starts.

    `other_copies` are folders that are known to hold other versions of the checkout's files.
    """
    for name, text, origin in _probe(python, list(modules), start, env):
        path = Path(text)
        is_known = any(Path(origin or text).resolve().is_relative_to(at) for at in other_copies)
        # An unknown folder counts as a clone of the project if it has the same layout.
        alike = [
            home
            for home in modules[name]
            if not origin and path.parent.match(str("*" / home.relative_to(checkout)))
        ]
        if alike or is_known:
            homes = [home for home in modules[name] if (home / name / "__init__.py").exists()]
            best = [home for home in alike if home in homes] or homes or alike or modules[name]
            yield StrayModule(name, path, best[-1] if best[0] in alike else best[0])


def _probe(
    python: list[str], names: list[str], start: Path, env: Mapping[str, str]
) -> list[list[str]]:
    try:
        done = subprocess.run(
            [*python, "-c", _PROBE],
            input=json.dumps(names).encode(),
            cwd=start,
            env=env,
            capture_output=True,
            timeout=PROBE_SECONDS,
            check=True,
        )
        return list(json.loads(done.stdout.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        raise TryLater(f"{python[-1]} did not start within {PROBE_SECONDS} s") from None
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        return []  # it is no working Python 3, such as a shim with no version behind it


def check_is_complete(module: StrayModule) -> None:
    """Many packages fall back on slow Python without a word if their extensions are missing."""
    if any(module.path.rglob("*.so")) and not any((module.home / module.name).rglob("*.so")):
        raise Refused(
            f"Python takes {module.name} from {module.path}, whichever build runs, and the "
            "build's own copy lacks its compiled extensions; have steps.build install the "
            "project into a virtualenv of its own, and run that one's Python"
        )
