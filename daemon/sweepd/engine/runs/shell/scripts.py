"""An item and its steps as POSIX shell text, in which all of the user's text is quoted."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepd.engine.runs.steps.batch import step_environment
from sweepd.engine.runs.tasks import item_environment, item_values
from sweepd.engine.services.source.git import is_address
from sweepd.model.base.templates import render
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition, ShellItem
from sweepd.model.run.steps import StepKind, Variant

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
    if sweep.secrets:
        notes.append(f"secrets are left unset: {', '.join(sweep.secrets)}")
    if any("://" in name for name in render(sweep.inputs, values)):
        notes.append("SWEEPD_IN is left unset, since inputs in storage are not fetched")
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
    build, setup, teardown = (
        step_command(definition, item, item.run, kind) for kind in ("build", "setup", "teardown")
    )
    notes = [f"item {item.index} of run {item.run}", *differences(definition, item)]
    folders = {"SWEEPD_OUT": "out", "TMPDIR": "tmp"} | ({"SWEEPD_BUILT": "built"} if build else {})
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
    lines += [f"{build} || exit"] * bool(build)
    exports = (f"export {each}" for each in _assignments(environment(definition, item, item.run)))
    attempt = "\n".join(["(", *exports, *item_lines(definition, item), ")"])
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
        f"{'wait $SWEEPD_GROUP && ' * bool(first)}{middle} || SWEEPD_STATUS=$?",
        *([f"{last} || SWEEPD_STATUS=$?"] if last else []),
        *(["kill -s TERM -- -$SWEEPD_GROUP 2>/dev/null"] if first else []),
        "exit $SWEEPD_STATUS",
    ]


def _bash(script: str | None) -> str:
    return shlex.join([*_BASH, script]) if script else ""


def _assignments(variables: Mapping[str, str]) -> Iterable[str]:
    return (f"{name}={shlex.quote(value)}" for name, value in variables.items())
