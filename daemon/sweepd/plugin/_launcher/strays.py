"""Finds stray modules: those of a project that Python takes from outside the build's checkout.

The daemon imports this file, and also sends its text to the Python that it asks. So it uses only
the standard library, and must run on Python 3.6 once its annotations are removed.
"""

import sys

if __name__ == "__main__":  # the working folder may hold modules named like the ones below
    sys.path[:] = filter(None, sys.path)

import importlib.util
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

MAX_PACKAGE_DEPTH = 4


class StrayModuleError(Exception):
    """`PYTHONPATH` cannot make Python take the build's own module."""


def modules_in(checkout: Path) -> dict[str, list[Path]]:
    """The folders, shallowest first, that hold a module or a package of each name."""
    homes: dict[str, list[Path]] = {}
    for top, folders, files in os.walk(checkout):
        here = Path(top)
        depth = len(here.parts) - len(checkout.parts)
        stems = [name[:-3] for name in files if name.endswith(".py")]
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


def locate(names: Sequence[str]) -> Iterator[list[str]]:
    """Yield each module's name, its path, and the folder that pip installed it from, if any.

    It imports none of them, and leaves out the standard library.
    """
    for name in names:
        try:
            spec = importlib.util.find_spec(name)
        except Exception:  # a third party's finder may raise anything
            continue
        places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        for path in filter(os.path.isabs, places):
            origin = ""
            for file in Path(path).parent.glob("*.dist-info/direct_url.json"):
                record = file.with_name("RECORD").read_bytes()
                if re.search(b"(?m)^" + name.encode() + b"[/.]", record):
                    origin = unquote(json.loads(file.read_bytes())["url"]).partition("file://")[2]
            if "-packages/" in path or not path.startswith(os.path.dirname(os.__file__)):
                yield [name, path, origin]


def own_homes(
    found: Sequence[Sequence[str]],
    modules: Mapping[str, list[Path]],
    checkout: Path,
    other_copies: Sequence[Path],
    set_paths: Sequence[Sequence[str]],
    is_built: bool,
) -> Iterator[str]:
    """Yield the checkout's folder for each stray among the modules that `locate` found.

    `other_copies` are folders that are known to hold other versions of the checkout's files.
    `set_paths` has the entries of each `PYTHONPATH` that the script sets for itself.
    """
    for name, text, origin in found:
        path, places = Path(text), modules[name]
        if origin or "-packages/" in text:
            alike = [home for home in places if _is_published(home / path.name)]
        else:  # an unknown folder counts as a clone of the project if it has the same layout
            alike = [x for x in places if path.parent.match(str("*" / x.relative_to(checkout)))]
        source = Path(origin or text).resolve()
        is_known = any(copy in (source, *source.parents) for copy in other_copies)
        if not alike and not (is_known and (origin or "-packages/" not in text)):
            continue
        packages = [home for home in places if (home / name / "__init__.py").exists()]
        best = [home for home in alike if home in packages] or packages or alike or places
        home = best[-1] if best[0] in alike else best[0]
        cause = f"Python takes {name} from {path}, whichever build runs"
        # Many packages fall back on slow Python without a word if their extensions are missing.
        if is_built and any(path.rglob("*.so")) and not any((home / name).rglob("*.so")):
            raise StrayModuleError(
                f"{cause}, and the build's own copy lacks its compiled extensions; have "
                "steps.build install the project into a virtualenv of its own, and run that "
                "one's Python"
            )
        relative = str(home.relative_to(checkout))
        if any(relative not in map(os.path.normpath, entries) for entries in set_paths):
            raise StrayModuleError(
                f"{cause}, as after `pip install -e`; add {relative} to the PYTHONPATH that the "
                "script sets"
            )
        yield str(home)


def _is_published(own: Path) -> bool:
    """Whether this is a package or a module that a Python project installs, and no namesake."""
    # Careless distributions install folders of these names.
    if own.name in ("test", "tests", "docs", "examples", "benchmarks", "scripts"):
        return False
    top = own.parents[1] if own.parent.name in ("src", "lib", "python") else own.parent
    markers = [at / x for at in (top, own.parent) for x in ("pyproject.toml", "setup.py")]
    return any(map(Path.exists, markers)) and (own.is_file() or (own / "__init__.py").exists())


def interpreter_of(program: Path) -> Path | None:
    """The Python that a program is, activates or starts with."""
    if re.fullmatch(r"(python|pypy)[\d.]*", program.name):
        return program
    if program.name == "activate":
        return program.with_name("python")
    try:
        with program.open("rb") as file:
            found = re.match(rb"#! ?(/\S*/(python|pypy)[\d.]*)\s", file.read(512))
    except OSError:
        return None
    return Path(os.fsdecode(found[1])) if found else None


def _loaded(loader: Sequence[str]) -> Mapping[str, str]:
    """Return the environment that a script has once it has loaded its environment modules."""
    if not loader:
        return os.environ
    show = "import json, os; print(); print(json.dumps(dict(os.environ)))"
    try:
        reply = subprocess.check_output([*loader, sys.executable, "-Ic", show])
        return dict(json.loads(reply.splitlines()[-1]))
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        raise StrayModuleError(
            "cannot repeat the script's `module` commands, to see whose code its Python would "
            "import; put each on a line of its own"
        ) from None


def check_host(source: str, home: Path, request: Mapping[str, list[str]]) -> str:
    """Return the `PYTHONPATH` that tasks in this folder need, or "" if theirs will do.

    `source` is this file's text, and `home` the folder in which the host keeps every build.
    """
    checkout, homes = Path.cwd(), []
    modules = modules_in(checkout)
    env, given = _loaded(request.get("loader", [])), os.environ.get("PYTHONPATH", "")
    ahead = {Path(x) for x in env.get("PYTHONPATH", "").split(":") if x not in given.split(":")}
    words = [os.path.expanduser(word) for word in request["words"]]
    programs = [x if "/" in x else shutil.which(x, path=env.get("PATH")) or "" for x in words]
    pythons = [interpreter_of(Path(x).absolute()) for x in programs if os.path.isfile(x)]
    copies = [home / "builds", checkout.parents[2]]
    for python in dict.fromkeys(filter(None, pythons)):
        if any(copy in python.parents for copy in copies):
            continue
        try:
            names = json.dumps(list(modules)).encode()
            reply = subprocess.check_output([str(python), "-c", source], input=names, env=env)
            found = json.loads(reply.splitlines()[-1])
        except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
            continue  # it is no working Python 3
        for name, path, origin in found:
            stray = [[name, path, origin]]
            own = list(own_homes(stray, modules, checkout, copies, request["set_paths"], True))
            if own and Path(path).parent in ahead and checkout not in Path(path).parents:
                folder = Path("$PWD", Path(own[0]).relative_to(checkout))
                raise StrayModuleError(
                    f"`module` has Python take {name} from {path}, whichever build runs; follow "
                    f"it with `export PYTHONPATH={folder}:$PYTHONPATH`"
                )
            homes += own
    return ":".join(filter(None, [*dict.fromkeys(homes), given])) if homes else ""


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.stdout.write("\n" + json.dumps(list(locate(json.load(sys.stdin)))))
    else:
        try:
            needed = check_host(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]))
        except StrayModuleError as error:
            sys.exit(f"sweepd: {error}")
        Path(sys.argv[4]).write_bytes(os.fsencode(needed + "\n"))
