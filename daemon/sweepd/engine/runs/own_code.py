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
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.services import kept_builds
from sweepd.engine.services.source.git import Remote, is_address
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.run.definition import Definition, Variant
from sweepd.plugin import Batch, Shape, Task
from sweepd.plugin._launcher import strays
from sweepd.plugin._launcher.payload import strays_source

PROBE_SECONDS = 60


def _probe(
    python: list[str], names: list[str], start: Path, env: Mapping[str, str]
) -> list[list[str]]:
    try:
        done = subprocess.run(
            [*python, "-c", strays_source()],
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


SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CLASSPATH", "NODE_PATH"),
    *("PERL5LIB", "RUBYLIB", "JULIA_LOAD_PATH"),
)
_WORD = re.compile(r"[^\s;&|<>()`=]+")
_MODULE_COMMAND = re.compile(
    r"""(?m)(?:^|;|&&)[ \t]*(
        (module|ml)[ \t](?:\\\n|[^\n;&|])+
        | (?:\.|source)[ \t]+"?[/$]\S*(?i:module|lmod|profile)[^\s;&|]*
        | export[ \t]+(?:PYTHON)?PATH=[^\n;&|]+
    )""",
    re.VERBOSE,
)
"""A use of environment modules, or a command that defines `module` or goes with it."""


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
    text = _scripts_of(shape)
    if definition.sweep.suite and not shape.is_step:
        text = definition.sweep.suite.python
    look = _Look(definition, state_dir, is_build, _confinement(shape) if shape.hidden else ())

    def turned(task: Task) -> Task:
        given = {name: task.env[name] for name in SEARCH_PATHS if name in task.env}
        said = "\n".join([text, *task.argv[:1]])
        changes = _changes(look, task.workdir, said, tuple(given.items()))
        return dataclasses.replace(task, env={**task.env, **changes}) if changes else task

    return dataclasses.replace(batch, jobs=[[turned(task) for task in job] for job in batch.jobs])


def with_remote_check(definition: Definition, folders: RunFolders, batch: Batch) -> Batch:
    """A remote batch whose checkouts tell the launcher what to ask the host's Python.

    A suite's worker sees to its own imports, since one task runs both builds there.
    """
    if definition.sweep.suite and not batch.shape.is_step:
        return batch
    scripts, look = _scripts_of(batch.shape), _Look(definition, folders.root)
    commands = _MODULE_COMMAND.findall(scripts)
    loads = "\n".join(each for each, _ in commands) if any(name for _, name in commands) else ""

    def checked(task: Task) -> Task:
        if not task.checkouts:
            return task
        own, *others = task.checkouts
        given = tuple((name, task.env[name]) for name in ("PATH", "PYTHONPATH") if name in task.env)
        text = "\n".join([scripts, *task.argv[:1]])
        built = Variant.of(task.env["SWEEPD_BUILD"], task.env, definition.sweep.steps.build_for)
        loader = _loader(batch.shape, loads, task.env) if loads else ()
        request = _request(look, folders.workdir(built), text, given, loader)
        return dataclasses.replace(task, checkouts=[own._replace(python=request), *others])

    return dataclasses.replace(batch, jobs=[[checked(task) for task in job] for job in batch.jobs])


def _loader(shape: Shape, loads: str, env: Mapping[str, str]) -> tuple[str, ...]:
    """The start of a command that runs with the environment modules that a script loads."""
    names = set(re.findall(r"\$\{?(\w+)", loads))
    used = [f"{name}={value}" for name, value in env.items() if name in names]
    script = f'set +eu\n{{\n{loads}\n}} >/dev/null 2>&1\nexec "$@"'
    return ("env", *used, *(shape.shell or ["bash"]), "-c", script, "sh")


def _scripts_of(shape: Shape) -> str:
    return "\n".join(filter(None, [*shape.shell, shape.script, shape.before, shape.after]))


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
    words = _words(definition, text, definition.options.env.get("HOME", ""))
    if tree:
        for name, value in before.items():
            after[name] = ":".join(_turn(entry, tree, workdir) for entry in value.split(":"))
    if not look.is_build:
        if tree:
            _refuse_programs_of(tree, words, after["PATH"], workdir)
        if homes := _python_homes(look, workdir, text, words, after["PATH"]):
            after["PYTHONPATH"] = ":".join(filter(None, [after.get("PYTHONPATH"), *homes]))
    return {name: value for name, value in after.items() if value != before.get(name)}


@functools.lru_cache(maxsize=256)
def _request(
    look: _Look,
    workdir: Path,
    text: str,
    given: tuple[tuple[str, str], ...],
    loader: tuple[str, ...],
) -> str:
    """What `strays.check_host` takes, as JSON, or "" if the build needs no check."""
    definition, env = look.definition, dict(given)
    uses_own = _uses_own_virtualenv(definition, workdir, f"{text} {env.get('PATH', '')}")
    if uses_own or not strays.modules_in(workdir):
        return ""
    words = ["python3", "python", *_words(definition, text, "~")]
    return json.dumps({"words": words, "env": env, "set_paths": _set_paths(text), "loader": loader})


def _words(definition: Definition, text: str, home: str) -> list[str]:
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
    if not (modules := strays.modules_in(workdir)):
        return []
    tree, state_dir = working_tree(definition), look.state_dir.resolve()
    # A step may have installed its checkout into an environment that all builds share.
    others = [kept_builds.root(state_dir), state_dir / "work", *filter(None, [tree])]
    homes: dict[str, None] = {}
    for python in _interpreters(look, ["python3", "python", *words], path):
        start, env = definition.folder, definition.options.env
        command = [*look.confinement, str(python)]
        found = _probe(command, list(modules), start, env)
        try:
            own = strays.own_homes(found, modules, workdir, others, _set_paths(text), look.is_built)
        except strays.StrayModuleError as error:
            raise Refused(str(error)) from None
        homes |= dict.fromkeys(own)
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
        python = strays.interpreter_of(program) if program and os.path.isfile(program) else None
        if not python or python.is_relative_to(look.state_dir):
            continue
        if (identity := (python.parent, python.resolve())) not in seen:
            seen.add(identity)
            yield python


def _set_paths(text: str) -> list[list[str]]:
    """The entries of each `PYTHONPATH` that a script sets without keeping the one it was given."""
    values = re.findall(r"\bPYTHONPATH=((?:\$\(pwd\)|[^\s;])*)", text)
    plain = (re.sub(r"\$\{?PWD\}?|\$\(pwd\)", ".", re.sub("[\"']", "", value)) for value in values)
    return [value.split(":") for value in plain if "PYTHONPATH" not in value]
