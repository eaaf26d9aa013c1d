"""Makes each build run its own code. Calls here block.

A search path that leads into the user's working tree, as `PATH` or an editable install can, would
give every build the same code. Such a path is turned to the build's own folder, or refused.
"""

import contextlib
import dataclasses
import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from sweepd.engine.services import kept_builds
from sweepd.engine.services.source.git import Remote, is_address
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.run.definition import Definition
from sweepd.plugin import Batch, Shape, Task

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


SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CLASSPATH", "NODE_PATH"),
    *("PERL5LIB", "RUBYLIB", "JULIA_LOAD_PATH"),
)
_WORD = re.compile(r"[^\s;&|<>()`=]+")


def working_tree(definition: Definition) -> Path | None:
    """The user's own folder, if builds run in checkouts or copies of it."""
    if not (source := definition.sweep.source):
        return definition.folder.resolve() if definition.works_in_copies else None
    if is_address(source.git):
        return (path := Remote.at(source.git).path) and path.resolve()
    return (definition.folder / Path(source.git).expanduser()).resolve()


def is_project_file(path: Path, tree: Path) -> bool:
    """Tools that are installed in a project, as in its virtualenv, are not the project's code."""
    if not (real := Path(os.path.realpath(path))).is_relative_to(tree):
        return False
    return not any(
        folder.name == "node_modules"
        or os.path.exists(folder / "pyvenv.cfg")
        or os.path.exists(folder / "conda-meta")
        for folder in (real, *real.parents)
        if folder.is_relative_to(tree)
    )


def with_own_code(
    definition: Definition, state_dir: Path, batch: Batch, *, is_build: bool = False
) -> Batch:
    """A local batch, with its search paths turned. Raises `Refused` if that is not enough."""
    shape = batch.shape
    # Only a branch's sandbox shows the working tree.
    if not definition.has_own_folders or (shape.hidden and not shape.sees_host):
        return batch
    text = "\n".join(filter(None, [*shape.shell, shape.script, shape.before, shape.after]))
    if definition.sweep.suite and not shape.is_step:
        text = definition.sweep.suite.python
    look = _Look(definition, state_dir, is_build, _confinement(shape) if shape.hidden else ())

    def turned(task: Task) -> Task:
        given = {name: task.env[name] for name in SEARCH_PATHS if name in task.env}
        said = "\n".join([text, *task.argv[:1]])
        changes = _changes(look, task.workdir, said, tuple(given.items()))
        return dataclasses.replace(task, env={**task.env, **changes}) if changes else task

    return dataclasses.replace(batch, jobs=[[turned(task) for task in job] for job in batch.jobs])


def listing_changes(definition: Definition, state_dir: Path, build: Batch) -> dict[str, str]:
    """The same for the listing of a suite's benchmarks, with which its build ends."""
    shape, task, suite = build.shape, build.tasks[0], definition.sweep.suite
    if not (suite and definition.has_own_folders) or (shape.hidden and not shape.sees_host):
        return {}
    confinement = _confinement(shape) if shape.hidden else ()
    look = _Look(definition, state_dir, confinement=confinement, is_built=False)
    given = {name: task.env[name] for name in SEARCH_PATHS if name in task.env}
    return _changes(look, task.workdir, suite.python, tuple(given.items()))


def _confinement(shape: Shape) -> tuple[str, ...]:
    """The start of a command that sees no more than the batch does, and can change nothing.

    A branch can write to the host's Python, so even asking that a question runs the branch's code.
    """
    argv = [shutil.which("bwrap") or "/usr/bin/bwrap", "--unshare-all", "--cap-drop", "ALL"]
    argv += ["--die-with-parent", "--new-session", "--ro-bind", "/", "/"]
    argv += ["--dev", "/dev", "--proc", "/proc"]
    for path in sorted(set(map(os.path.realpath, shape.hidden)), reverse=True):
        if os.path.exists(path):
            argv += ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
    for path in [*shape.visible, *shape.writable]:
        argv += ["--ro-bind-try", path, os.path.realpath(path)]
    return (*argv, "--")


def shell_changes(
    definition: Definition, state_dir: Path, workdir: Path, env: Mapping[str, str]
) -> dict[str, str]:
    """The same for a shell, which is never refused, since it measures nothing."""
    sweep = definition.sweep
    text = "\n".join([sweep.script or "", *(sweep.command or [])[:1]])
    text = sweep.suite.python if sweep.suite else text
    given = {name: env[name] for name in SEARCH_PATHS if name in env}
    with contextlib.suppress(Refused):
        if definition.has_own_folders:
            return _changes(_Look(definition, state_dir), workdir, text, tuple(given.items()))
    return {}


@dataclasses.dataclass(frozen=True)
class _Look:
    """What is the same for all of a run. A build's folder names its run, so it keys the memory."""

    definition: Definition = dataclasses.field(compare=False)
    state_dir: Path
    is_build: bool = False
    confinement: tuple[str, ...] = ()
    is_built: bool = True
    """False if the build has yet to run, so that its compiled extensions cannot be there."""


@functools.lru_cache(maxsize=256)
def _changes(
    look: _Look, workdir: Path, text: str, given: tuple[tuple[str, str], ...]
) -> dict[str, str]:
    definition, tree = look.definition, working_tree(look.definition)
    before = {"PATH": definition.options.env.get("PATH", os.defpath), **dict(given)}
    after = dict(before)
    words = _words(definition, text)
    if tree:
        for name, value in before.items():
            after[name] = ":".join(_turn(entry, tree, workdir) for entry in value.split(":"))
    if not look.is_build:
        if tree:
            _refuse_programs_of(tree, words, after["PATH"], workdir)
        if homes := _python_homes(look, workdir, text, words, after["PATH"]):
            after["PYTHONPATH"] = ":".join(filter(None, [after.get("PYTHONPATH"), *homes]))
    return {name: value for name, value in after.items() if value != before.get(name)}


def _words(definition: Definition, text: str) -> list[str]:
    home = definition.options.env.get("HOME", "")
    known = {**definition.variables, **definition.sweep.env, "HOME": home}
    plain = Template(text).safe_substitute(known, SWEEPD_SWEEP_DIR=definition.folder)
    return [*dict.fromkeys(_WORD.findall(re.sub("[\"']", "", plain).replace("~/", f"{home}/")))]


def _turn(entry: str, tree: Path, workdir: Path) -> str:
    if not (os.path.isabs(entry) and is_project_file(Path(entry), tree)):
        return entry
    own = workdir / Path(os.path.realpath(entry)).relative_to(tree)
    return str(own) if os.path.exists(own) else entry


def _on_path(word: str, search: str, workdir: Path) -> Path | None:
    folders = ":".join(str(workdir / entry) for entry in search.split(":"))
    found = None if "/" in word else shutil.which(word, path=folders)
    return Path(found) if found else None


def _refuse_programs_of(tree: Path, words: list[str], search: str, workdir: Path) -> None:
    for word in words:
        found = _on_path(word, search, workdir)
        if found and is_project_file(found, tree) and not found.is_relative_to(workdir):
            raise Refused(
                f"PATH leads {word!r} to {found.resolve()} in the working tree, whichever build "
                "runs; have steps.build make it and name it by a relative path, or give its "
                "absolute path if all builds are to share it"
            )


def _python_homes(look: _Look, workdir: Path, text: str, words: list[str], path: str) -> list[str]:
    """The folders that `PYTHONPATH` needs, for Python to import the build's own modules."""
    definition = look.definition
    if _uses_own_virtualenv(definition, workdir, f"{text} {path}"):
        return []
    if not (modules := modules_in(workdir)):
        return []
    tree, state_dir = working_tree(definition), look.state_dir.resolve()
    # A step may have installed its checkout into an environment that all builds share.
    others = [kept_builds.root(state_dir), state_dir / "work", *filter(None, [tree])]
    homes: dict[str, None] = {}
    for python in _interpreters(look, ["python3", "python", *words], path):
        start, env = definition.folder, definition.options.env
        command = [*look.confinement, str(python)]
        for module in stray_modules(command, modules, workdir, others, start, env):
            if look.is_built:
                check_is_complete(module)
            _refuse_overriding(module, text, workdir)
            homes[str(module.home)] = None
    return list(homes)


def _uses_own_virtualenv(definition: Definition, workdir: Path, text: str) -> bool:
    for root in (workdir, workdir.with_suffix(".built")):
        for marker in (*root.glob("pyvenv.cfg"), *root.glob("*/pyvenv.cfg")):
            name = marker.parent.relative_to(root).name
            is_copied = definition.works_in_copies and (definition.folder / name).exists()
            if root == workdir and is_copied:
                continue
            start = r"(?<![\w/.])(\./|PWD\W*/)?" if root == workdir else r"SWEEPD_BUILT\W*"
            if re.search(rf"{start}{re.escape(name)}\W?/?bin\b", text):
                return True
    return False


def _interpreters(look: _Look, words: list[str], search: str) -> Iterator[Path]:
    """Each Python outside the state folder that these words may start."""
    seen, folder = set(), look.definition.folder
    for word in words:
        program = folder / word if "/" in word else _on_path(word, search, folder)
        python = _interpreter_of(program) if program and os.path.isfile(program) else None
        if not python or python.is_relative_to(look.state_dir):
            continue
        if (identity := (python.parent, python.resolve())) not in seen:
            seen.add(identity)
            yield python


def _interpreter_of(program: Path) -> Path | None:
    if re.fullmatch(r"(python|pypy)[\d.]*", program.name):
        return program
    if program.name == "activate":
        return program.with_name("python")
    with contextlib.suppress(OSError), program.open("rb") as file:
        if found := re.match(rb"#! ?(/\S*/(python|pypy)[\d.]*)\s", file.read(512)):
            return Path(os.fsdecode(found[1]))
    return None


def _refuse_overriding(module: StrayModule, text: str, workdir: Path) -> None:
    home = str(module.home.relative_to(workdir))
    for value in re.findall(r"\bPYTHONPATH=((?:\$\(pwd\)|[^\s;])*)", text):
        entries = re.sub(r"\$\{?PWD\}?|\$\(pwd\)", ".", re.sub("[\"']", "", value)).split(":")
        if "PYTHONPATH" not in value and home not in map(os.path.normpath, entries):
            raise Refused(
                f"Python takes {module.name} from {module.path}, whichever build runs, as after "
                f"`pip install -e`; add {home} to the PYTHONPATH that the script sets"
            )
