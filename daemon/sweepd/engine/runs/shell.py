"""Reproduces one item by hand: as a script, or as a run with no items that waits for its client.

The client locks the file `lock` and then writes to it. The kernel drops that lock however the
client ends, and the file outlasts a restart of the daemon.
"""

import fcntl
import functools
import json
import os
import re
import shlex
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepd import api
from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.needs import Handed, Needs, Upstream, write_handed
from sweepd.engine.runs.own_code import shell_changes
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.steps.tasks import step_environment
from sweepd.engine.runs.suites.driver import local_python, one_benchmark
from sweepd.engine.runs.tasks import item_environment, item_values
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.source.git import is_address
from sweepd.model.base.errors import Refused
from sweepd.model.base.templates import render
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition, ShellItem, Variant
from sweepd.model.run.plan import STEP_KINDS, StepKind, plan_stages
from sweepd.model.run.progress import Ending
from sweepd.model.sweep.suite import BENCHMARK
from sweepd.store import runs

_BASH = ["bash", "-euo", "pipefail", "-c"]


def variant_of(definition: Definition, item: ShellItem) -> Variant:
    steps = definition.sweep.steps
    return Variant.of(item.build, item.params, [*steps.build_for, *steps.setup_for])


def environment(definition: Definition, item: ShellItem, run: int) -> dict[str, str]:
    values = item_values(definition, item.params, item.build)
    return item_environment(definition, values, run, item.index, item.repetition, attempt=0)


def differences(definition: Definition, item: ShellItem) -> list[str]:
    """How any reproduction falls short of the item's own attempt."""
    sweep, notes = definition.sweep, []
    values = item_values(definition, item.params, item.build)
    if item.ran_on:
        image = f", in the image {render(sweep.image, values)}" if sweep.image else ""
        notes.append(f"it ran on the executor {item.ran_on}{image}; this is a local reproduction")
    if not definition.has_own_folders:
        notes.append("with no [source], this is the sweep's own folder as it is now, not a copy")
    if sweep.suite:
        notes.append("the benchmark runs alone, as this build's own files define it")
    if sweep.services:
        notes.append(f"services are not started: {', '.join(sweep.services)}")
    if sweep.secrets:
        notes.append(f"secrets are left unset: {', '.join(sweep.secrets)}")
    if any("://" in name for name in render(sweep.inputs, values)):
        notes.append("SWEEPD_IN is left unset, since inputs in storage are not fetched")
    if sweep.is_handed_files and not definition.shell:
        notes.append("SWEEPD_IN is left unset; `sweepd outputs` gives the earlier stages' files")
    if sweep.previous:
        notes.append("SWEEPD_PREVIOUS is left unset")
    return notes


def step_command(definition: Definition, item: ShellItem, run: int, kind: StepKind) -> str:
    """Empty if the sweep has no such step."""
    steps, variant = definition.sweep.steps, variant_of(definition, item)
    if not (script := getattr(steps, kind)):
        return ""
    own = variant.narrowed(steps.build_for) if kind == "build" else variant
    variables = _assignments(step_environment(definition, run, own))
    return f"env {' '.join(variables)} {_bash(script)}"


def item_lines(definition: Definition, item: ShellItem) -> list[str]:
    """`before`, the command and `after`, for a shell that has the item's environment."""
    sweep, lines = definition.sweep, []
    if sweep.script is None:
        values = item_values(definition, item.params, item.build)
        command = shlex.join(["env", "--", *render(sweep.command or [], values)])
    elif sweep.shell:
        lines = [
            f'SWEEPD_SCRIPT=$(mktemp); printf %s {shlex.quote(sweep.script)} >"$SWEEPD_SCRIPT"'
        ]
        command = f'{shlex.join(sweep.script_shell)} "$SWEEPD_SCRIPT"'
    else:
        command = _bash(sweep.script)
    return lines + _between(_bash(sweep.steps.before), command, _bash(sweep.steps.after))


def no_results(folder: str) -> list[str]:
    """What `teardown` reads, for a run of no items. `folder` is shell text."""
    nothing: Json = {"workloads": [], "outputs": [], "not_succeeded": []}
    return [
        f'export SWEEPD_OUTPUTS="{folder}/outputs" SWEEPD_RESULTS="{folder}/results.json"',
        f'export SWEEPD_SUCCEEDED="{folder}/succeeded"',
        'mkdir -p "$SWEEPD_OUTPUTS" "$SWEEPD_SUCCEEDED"',
        f'''echo {shlex.quote(json.dumps(nothing))} >"$SWEEPD_RESULTS"''',
    ]


def whole_script(definition: Definition, item: ShellItem) -> str:
    """Needs no daemon."""
    build, setup, teardown = (step_command(definition, item, item.run, kind) for kind in STEP_KINDS)
    notes = [f"item {item.index} of run {item.run}", *differences(definition, item)]
    folders = {"SWEEPD_OUT": "out", "TMPDIR": "tmp"}
    folders |= {"SWEEPD_BUILT": "built", "SWEEPD_CACHE": "cache"} if build else {}
    teardown = teardown if setup else ""  # alone, it only sums up a whole run
    lines = [
        *(f"# {' '.join(note.split())}" for note in notes),
        "(",
        'SWEEPD_WORK=$(mktemp -d) || exit; echo "its files are in $SWEEPD_WORK" >&2',
        *(
            f'mkdir "$SWEEPD_WORK/{to}"; export {n}="$SWEEPD_WORK/{to}"'
            for n, to in folders.items()
        ),
    ]
    lines += no_results("$SWEEPD_WORK") if teardown else []
    if (source := definition.sweep.source) and item.build:
        address = _address(source.git, definition.folder)
        commit = shlex.quote(item.build)
        # As in a run, only a source on this host may have submodules that are here too.
        trust = "" if is_address(address) else "-c protocol.file.allow=always "
        lines += [
            f'git clone -q --no-checkout -- {shlex.quote(address)} "$SWEEPD_WORK/src" || exit',
            'cd "$SWEEPD_WORK/src" || exit',
            f"git cat-file -e {commit} || git fetch --quiet origin {commit} || exit",
            f"git checkout --quiet --detach {commit} || exit",
            f"git {trust}submodule --quiet update --init --recursive || exit",
        ]
    else:
        lines.append(f"cd {shlex.quote(str(definition.folder))} || exit")
    if build:
        lines.append(f"{build} || exit")
    exports = (f"export {each}" for each in _assignments(environment(definition, item, item.run)))
    if not (suite := definition.sweep.suite):
        commands = item_lines(definition, item)
    elif source:
        commands = [one_benchmark(suite, str(item.params[BENCHMARK]), ".", "../built", "python3")]
    else:
        raise Refused("a script for a suite's item needs [source]; open a shell instead")
    attempt = "\n".join(["(", *exports, *commands, ")"])
    return "\n".join([*lines, *_between(setup, attempt, teardown), ")", ""])


def _address(git: str, folder: Path) -> str:
    """Less any login, for which the reader's own git has to answer."""
    if not is_address(git):
        return str(folder / Path(git).expanduser())
    return re.sub(r"^(https?://)[^/]*@", r"\1", git)


def _between(first: str, middle: str, last: str) -> list[str]:
    """`last` always runs, and what `first` started lives until then."""
    if not (first or last):
        return [middle]
    return [
        "trap : INT; SWEEPD_STATUS=0",
        *([f"setsid {first} & SWEEPD_GROUP=$!"] if first else []),
        f"{'wait $SWEEPD_GROUP && ' if first else ''}{middle} || SWEEPD_STATUS=$?",
        *([f"{last} || SWEEPD_STATUS=$?"] if last else []),
        *(["kill -s TERM -- -$SWEEPD_GROUP 2>/dev/null"] if first else []),
        "exit $SWEEPD_STATUS",
    ]


def _bash(script: str | None) -> str:
    return shlex.join([*_BASH, script]) if script else ""


def _assignments(variables: Mapping[str, str]) -> Iterable[str]:
    return (f"{name}={shlex.quote(value)}" for name, value in variables.items())


# How long a shell that is ready waits for its client.
UNCLAIMED_SECONDS = 60


def runs_setup(definition: Definition) -> bool:
    """Never in the sweep's own folder, where it would overwrite the user's files."""
    return bool(definition.has_own_folders and definition.sweep.steps.setup)


def _handed_to(services: Services, item: ShellItem) -> Handed:
    """What the item got from earlier stages, in its own run."""
    db = services.reader()
    stages = plan_stages(runs.definition(db, item.run))
    upstreams = {
        (each.name, each.build): Upstream(each.name, each.ids, stages[each.name].definition, True)
        for each in runs.progress(db, item.run).stages
    }
    needs = Needs(services, item.run, stages[item.stage], upstreams)
    handed = needs.resolve(item.params, item.build, {}, item.repetition)
    if not isinstance(handed, Handed):
        raise Refused(handed.reason or "the items that it needs have not ended")
    return handed


class ShellFolder:
    """A shell's own files, in its run's folder. `definition` is that of the item's stage."""

    def __init__(self, definition: Definition, item: ShellItem, run: int, root: Path) -> None:
        self._definition, self._item, self._run = definition, item, run
        self._folders, self._own = RunFolders(definition, root), root / "shell"
        self._lock = self._own / "lock"

    def _item_lines(self) -> list[str]:
        definition, item = self._definition, self._item
        if not (suite := definition.sweep.suite):
            return item_lines(definition, item)
        variant = variant_of(definition, item).narrowed(definition.sweep.steps.build_for)
        folder, built = str(self._folders.workdir(variant)), str(self._folders.built(variant))
        return [one_benchmark(suite, str(item.params[BENCHMARK]), folder, built, local_python())]

    def _programs(self) -> dict[str, list[str]]:
        definition, item = self._definition, self._item
        programs = {"sweepd-item": self._item_lines()}
        if definition.sweep.steps.setup and not runs_setup(definition):
            for kind in ("setup", "teardown"):
                if command := step_command(definition, item, self._run, kind):
                    programs[f"sweepd-{kind}"] = [*no_results("$TMPDIR"), command]
        return programs

    def make(self, services: Services) -> None:
        if self._lock.exists():
            return
        if self._definition.sweep.is_handed_files:
            remove_tree(self._own / "in")
            write_handed(services, _handed_to(services, self._item), self._own / "in")
        for name in ("bin", "out", "tmp", "cache"):
            (self._own / name).mkdir(parents=True, exist_ok=True)
        for name, lines in self._programs().items():
            program = self._own / "bin" / name
            program.write_text("\n".join(["#!/bin/sh", *lines, ""]), encoding="utf-8")
            program.chmod(0o755)
        self._lock.touch()

    def is_left(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                facts = os.fstat(file.fileno())
                return bool(facts.st_size) or time.time() - facts.st_mtime > UNCLAIMED_SECONDS
        except BlockingIOError:
            return False
        except FileNotFoundError:
            return True

    def view(self, state_dir: Path) -> api.Shell:
        definition, item, own = self._definition, self._item, self._own
        variant = variant_of(definition, item).narrowed(definition.sweep.steps.build_for)
        env = {"PATH": os.defpath, **definition.options.env}
        env |= environment(definition, item, self._run)
        env |= {"SWEEPD_OUT": f"{own}/out", "TMPDIR": f"{own}/tmp"}
        env |= shell_changes(definition, state_dir, self._folders.workdir(variant), env)
        env["PATH"] += f":{own}/bin"
        if definition.sweep.is_handed_files:
            env["SWEEPD_IN"] = f"{own}/in"
        if definition.sweep.steps.build:
            env["SWEEPD_BUILT"] = str(self._folders.built(variant))
            env["SWEEPD_CACHE"] = f"{own}/cache"
        notes = differences(definition, item)
        if definition.sweep.steps.build and not definition.builds_in_place:
            notes.append(
                "paths that are baked into the build, as by CMake or a virtualenv, lead to the "
                "kept original; to edit, install or build again here, give --rebuild"
            )
        if by_hand := [f"`{name}`" for name in self._programs()][1:]:
            notes.append(
                f"setup has not been run here; if you need it, use {' and '.join(by_hand)}"
            )
        return {
            "folder": str(self._folders.workdir(variant)),
            "env": env,
            "lock": str(self._lock),
            "notes": notes,
        }


KEY = "shell"
LOOK_SECONDS = 0.5


class ShellHold:
    """Stands in for a stage's items: has its steps run, and ends the run with its client."""

    def __init__(self, stage: LiveStage, steps: Steps, item: ShellItem) -> None:
        self._stage, self._steps, self._scope = stage, steps, stage.scope
        run = stage.context.run
        self._variant = variant_of(stage.definition, item)
        self._folder = ShellFolder(stage.definition, item, run.id, run.folders.root)
        self._next_look = 0.0

    def advance(self, *, is_paused: bool) -> None:
        state, workers, now = self._scope.state, self._scope.workers, self._scope.clock.monotonic()
        services = self._stage.context.services
        if state.progress.ending or not workers.is_free(KEY):
            return
        if state.phase != "running":
            if not is_paused and self._is_prepared():
                make = functools.partial(self._folder.make, services)
                workers.start(KEY, make, lambda _: state.announce("running"), state.fail)
        elif now < self._next_look:
            self._scope.waker.wake_in(self._next_look - now)
        else:
            self._next_look = now + LOOK_SECONDS
            workers.start(KEY, self._folder.is_left, self._looked, state.fail)

    def _is_prepared(self) -> bool:
        definition = self._stage.definition
        if not (definition.has_own_folders or definition.sweep.steps.build):
            return True
        builds_only = not runs_setup(definition)
        return self._steps.require(self._stage, [self._variant], builds_only=builds_only)

    def _looked(self, is_left: bool) -> None:
        state = self._scope.state
        if is_left and not state.progress.ending:
            self._stage.progress.verdict = ending = Ending(phase="succeeded", reason="")
            state.end_as(ending)
