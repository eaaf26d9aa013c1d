"""Writes the script that a job runs: the launcher, then the batch's settings and tasks."""

import ast
import base64
import hashlib
import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from sweepd.model.base.errors import Refused
from sweepd.plugin._executor import Batch, Checkout, Input, Shape, Task
from sweepd.plugin._launcher.stream import stream_tag

Command: TypeAlias = Sequence[str]
"""A program or a function of the prelude, and its arguments. A local path is added last."""


@dataclass(frozen=True, kw_only=True)
class Transport:
    """How files reach a job and leave it, which each executor decides."""

    fetch: Callable[[Task, Input], Command] | None = None
    """Puts one input at the path."""
    send: Callable[[Task], Command] | None = None
    """Takes away the tar file of a task's outputs, if it is too large for the stream."""
    inline_limit: int = 4 * 2**20
    keep: Command | None = None
    """Takes away a copy of the whole stream when the job ends."""
    prelude: str = ""
    """sh that runs once, before anything else."""
    on_task: Callable[[Task], str] | None = None
    """sh that runs in each task's folder once its inputs are there. It may export variables, and
    `$sw_start` is where the job began. If it ends in failure the task is `infra_failed`."""
    files: Callable[[Task], Mapping[str, str]] | None = None
    """Variable name to the text of a file that the variable is to name."""
    masked: Sequence[str] = ()
    """Variables to hide in logs, besides the shape's secrets."""
    home: str = ""
    """A folder that outlives jobs, for checkouts and builds. Without it, each job unpacks its own.

    A relative path starts where the job did."""


def copy_from(path: str) -> Command:
    """Return a command that copies a file in. A relative path starts where the job did."""
    return ("sw_copy_from", path)


def copy_to(name: str) -> Command:
    """Return a command that copies a file into the folder that is the script's second argument."""
    return ("sw_copy_to", name)


def http_get(url: str, header: str = "") -> Command:
    return ("sw_http_get", url, header)


def http_put(url: str) -> Command:
    return ("sw_http_put", url)


def copy_input(task: Task, file: Input, target: Path) -> None:
    """Copy a file input on the daemon's host, refusing one that has changed since it was hashed."""
    source, digest = task.workdir / file.name, hashlib.sha256()
    try:
        reader = source.open("rb")
    except OSError as error:
        raise Refused(f"inputs: cannot read {source}: {error.strerror}") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    with reader, target.open("wb") as writer:
        while chunk := reader.read(2**20):
            digest.update(chunk)
            writer.write(chunk)
    if digest.hexdigest() != file.digest:
        target.unlink()
        raise Refused(f"inputs: {source} changed after the run began; run the sweep again")


OFFERS = ("duet", "instructions", "discard_output", "checkouts")
"""For `Limits.offers`. A job whose host lacks the means is `rejected` before any task begins."""
BUILD_ARCHIVE = ".sweepd-build"
"""The output in which a task that builds a checkout hands all of it back."""
# The variables that name a path among a task's inputs. All but the last are folders.
_INPUT_VARIABLES = (
    "SWEEPD_BUILT",
    "SWEEPD_IN",
    "SWEEPD_OUTPUTS",
    "SWEEPD_SUCCEEDED",
    "SWEEPD_RESULTS",
)
# Linux refuses an argument of 128 KiB.
ARGUMENT_SIZE = 100_000
_FOLDERS_AT_ONCE = 32
_OOM_FILES = "/sys/fs/cgroup/memory/memory.oom_control /sys/fs/cgroup/memory.events"
# Room for what the launcher holds back while it looks for the end of a secret.
_CAPTURE_SLACK = 2**20


def script(batch: Batch, transport: Transport, jobs: Iterable[int] | None = None) -> bytes:
    """Return a file to run as `sh FILE JOB [OUTBOX]`, for these jobs or else for all."""
    chosen = {job: batch.jobs[job] for job in (range(len(batch.jobs)) if jobs is None else jobs)}
    all_tasks = [task for tasks in chosen.values() for task in tasks]
    shared_env = _shared_env(all_tasks)
    checkouts = {checkout: task for task in all_tasks for checkout in task.checkouts}
    shape = batch.shape
    counts = "instructions" in shape.measures
    parts = ["job", "step", "frames", "files"]
    if shape.duet:
        parts.append("duet")
    if counts:
        parts.append("counting")
    if checkouts:
        parts += ["keeping", "checkouts"]
    if shape.linger:
        parts.append("setup")
    lines = [
        _sh(*parts),
        'sw_job="$1" sw_outbox="${2-}"',
        *_settings(batch, transport),
        *_shared_functions(shape, transport, shared_env),
        transport.prelude,
        "sw_begin_job",
    ]
    if counts:
        lines.append("sw_choose_counter")
    unpackers = {checkout: f"sw_unpack_{number}" for number, checkout in enumerate(checkouts)}
    if checkouts:
        lines.append("sw_require cp du find gzip id ln ls rmdir sort tar touch tr uname")
        has_image = "1" if shape.image else ""
        lines.append(f"sw_home={shlex.quote(transport.home)} sw_has_image={has_image}")
        lines.append(shlex.join(["sw_find_home", next(iter(checkouts)).run]))
    for checkout, task in checkouts.items():
        if extractions := list(_extractions(task, checkout, transport)):
            lines.append(_function(unpackers[checkout], extractions))
        else:
            unpackers[checkout] = "sw_lack_archives"
    if requests := dict.fromkeys(checkout.python for checkout in checkouts if checkout.python):
        lines.append(f"sw_strays={shlex.quote(strays_source())}")
        lines += map(_python_check, requests)
    lines.append("case $sw_job in")
    for job, tasks in chosen.items():
        readers = Counter(_content_key(file) for task in tasks for file in own_inputs(task))
        lines.append(f"{job})")
        for at, task in enumerate(tasks):
            if at % _FOLDERS_AT_ONCE == 0:
                positions = (str(each.position) for each in tasks[at : at + _FOLDERS_AT_ONCE])
                lines.append(f"sw_make_folders {' '.join(positions)} 2>/dev/null")
            lines += _task(shape, task, transport, shared_env, readers, unpackers)
        if shape.duet:
            lines.append(shlex.join(["sw_duet", *(str(task.position) for task in tasks)]))
        lines.append(";;")
    lines += ['*) sw_fatal "this script has no job $sw_job" ;;', "esac"]
    lines += ["sw_leave_home", "sw_end_job", ""] if checkouts else ["sw_end_job", ""]
    return "\n".join(lines).encode(errors="surrogateescape")


def inline_command(text: bytes, job: int, outbox: str = "") -> list[str]:
    """Return arguments that run a script with no file. A backend may expand only `outbox`."""
    encoded = base64.b64encode(text).decode()
    pieces = [encoded[at : at + ARGUMENT_SIZE] for at in range(0, len(encoded), ARGUMENT_SIZE)]
    run = 'sw_text=$(shift 2; printf %s "$@" | base64 -d) || exit 125; eval "$sw_text"'
    return ["sh", "-c", run, "sweepd", str(job), outbox or ".", *pieces]


def compact(sh: str) -> str:
    """Strip comments and indents, because backends limit the size of what they carry."""
    lines = map(str.strip, sh.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def keeping_functions() -> str:
    """Return the sh functions with which an executor looks after its `Transport.home`."""
    return _sh("keeping") + "\n"


def own_inputs(task: Task) -> Sequence[Input]:
    """Return a task's inputs, less the archives of its checkouts."""
    folders = tuple(checkout.folder for checkout in task.checkouts)
    return [x for x in task.inputs if not x.name.startswith(folders)] if folders else task.inputs


def counting_command(counter: str) -> list[str]:
    """Return a command that takes a new folder and another command, and counts instructions.

    It writes "COUNTER INSTRUCTIONS" to the file `total` in that folder.

    `counter` is `hardware`, `valgrind` or `any`. Alone, it prints the one that it would use.
    """
    return ["/bin/sh", "-c", _sh("count"), "sweepd-count", counter]


@cache
def _sh(*parts: str) -> str:
    folder = resources.files(__package__) / "sh"
    return compact("".join((folder / f"{part}.sh").read_text() for part in parts))


def _settings(batch: Batch, transport: Transport) -> Iterator[str]:
    shape = batch.shape
    shortest = min(shape.timeout or math.inf, shape.idle_timeout or math.inf)
    values = {
        "tag": stream_tag(batch.name),
        "tick": f"{min(max(shortest / 20, 0.05), 1):.2f}",
        "timeout": _hundredths(shape.timeout),
        "idle_timeout": _hundredths(shape.idle_timeout),
        "grace": _hundredths(shape.grace),
        "warmup": shape.warmup,
        "command_stretch": shape.executions()["command"],
        "discards": "1" if shape.discard_output else "",
        "log_limit": shape.log_limit,
        "log_blocks": (shape.log_limit + _CAPTURE_SLACK) // 512,
        "inline_limit": transport.inline_limit,
        "wants_outputs": "1" if shape.outputs else "",
        "masked": " ".join([*shape.secrets, *transport.masked]),
        # Outside a container the counter would tell of other people's processes.
        "oom_files": _OOM_FILES if shape.image else "",
    }
    for name, value in values.items():
        yield f"sw_{name}={shlex.quote(str(value))}"
    if values["masked"]:
        yield _sh("spellings")
    tools = ["awk", "od", "tr"] if values["masked"] else []
    tools += ["tar"] if shape.outputs else []
    tools += ["dd"] if shape.idle_timeout else []
    yield shlex.join(["sw_require", *tools])


def _hundredths(seconds: float | None) -> int:
    return math.ceil((seconds or 0) * 100)


def _shared_env(tasks: Sequence[Task]) -> dict[str, str]:
    return {
        name: value
        for name, value in tasks[0].env.items()
        if all(task.env.get(name) == value for task in tasks)
    }


def _shared_functions(shape: Shape, transport: Transport, env: Mapping[str, str]) -> Iterator[str]:
    scripts = {"script": shape.script, "before": shape.before, "after": shape.after}
    scripts["count"] = _sh("count") if "instructions" in shape.measures else None
    writes = [_write(f'"$sw_root/{x}"', text) for x, text in scripts.items() if text is not None]
    yield _function("sw_write_scripts", writes)
    # `env` takes any name, where `export` refuses those that are special to the shell.
    paths = 'SWEEPD_OUT="$sw_dir/out" TMPDIR="$sw_dir/tmp" SWEEPD_STEP="$sw_base/"'
    yield f'sw_env() {{ sw_enter env {paths} {_assignments(env)} "$@"; }}'
    if transport.keep:
        yield f'sw_keep() {{ {shlex.join(transport.keep)} "$1"; }}'


def _task(
    shape: Shape,
    task: Task,
    transport: Transport,
    shared_env: Mapping[str, str],
    readers: Mapping[str, int],
    unpackers: Mapping[Checkout, str],
) -> Iterator[str]:
    _refuse_clashing_inputs(task)
    stage = [line for file in own_inputs(task) for line in _fetch(task, file, transport, readers)]
    env = _assignments({name: x for name, x in task.env.items() if name not in shared_env})
    if "SWEEPD_IN" not in task.env and any(file.uri for file in task.inputs):
        env += ' SWEEPD_IN="$sw_dir/in"'
    start, enter = next(iter(task.checkouts), None), ""
    for variable in _INPUT_VARIABLES:
        if not (path := task.env.get(variable)) or path.startswith("/"):
            continue
        if variable == "SWEEPD_BUILT" and start:
            env += f" {variable}={_place_of(start)}/built"
            continue
        if variable != "SWEEPD_RESULTS":  # a folder came among the inputs only if it holds a file
            stage.append(f"mkdir -p {shlex.quote(path)}")
        env += f' {variable}="$sw_dir/work/"{shlex.quote(path)}'
    if start:
        stage += [line for each in task.checkouts for line in _check_out(each, unpackers[each])]
        originals = " ".join(each.name for each in task.checkouts if each.making)
        if originals and not (shape.is_step or shape.is_service):
            stage.append(f"sw_originals={shlex.quote(originals)}")
        stage.append(f"cd {_place_of(start)}/src")
        enter = f"{stage[-1]} && "  # a duet's sides take turns in one process
        if start.python:
            needed = f"sw_python_path_{task.position}"
            stage.append(f"sw_find_own_code {_check_name(start.python)} {needed}")
            env += f' ${{{needed}:+"PYTHONPATH=${needed}"}}'
        env += ' SWEEPD_CACHE="$sw_cache"' if start.cache else ""
    files = dict(transport.files(task)) if transport.files else {}
    if task.previous is not None:
        files["SWEEPD_PREVIOUS"] = json.dumps(task.previous)
    for name, text in files.items():
        path = f'"$sw_dir/{name}.json"'
        stage.append(_write(path, text))
        env += f" {name}={path}"
    if transport.on_task:
        stage.append(f"{{ :\n{transport.on_task(task)}\n}}")
    if shape.duet:
        yield f"sw_side_{task.position}() {{"
    *extras, _ = (f"{name}:{stretch}" for name, stretch in shape.executions(task).items())
    if extras or shape.duet:
        yield f"sw_extras={shlex.quote(' '.join(extras))}"
    yield _function("sw_stage", stage)
    yield f'sw_exec() {{ {enter}sw_env {env} "$@"; }}'
    if transport.send and shape.outputs:
        yield f'sw_send() {{ {shlex.join(transport.send(task))} "$1"; }}'
    command = _command(shape, task)
    runner = "sw_setup_task" if shape.linger else "sw_task"
    if start and start.cache:
        runner = shlex.join(["sw_build_task", start.making, BUILD_ARCHIVE])
    yield f'"$@" {command}\n}}' if shape.duet else f"{runner} {task.position} {command}"


@cache
def strays_source() -> str:
    """Return strays.py without its docstrings, or the annotations that old Pythons lack."""
    tree = ast.parse((resources.files(__package__) / "strays.py").read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
    return ast.unparse(tree)


def _check_name(request: str) -> str:
    return f"sw_check_{hashlib.sha256(request.encode()).hexdigest()[:12]}"


def _python_check(request: str) -> str:
    asked = json.loads(request)
    pythons = [
        re.sub(r"/activate$", "/python", word)
        for word in asked["words"]
        if re.search(r"(^|/)(python|pypy)[\d.]*$|/activate$", word)
    ]
    exports = "".join(f"export {_assignments({name: x})}; " for name, x in asked["env"].items())
    ask = f'sw_ask_python "$1" {shlex.join([request, *pythons])}'
    return f"{_check_name(request)}() ( {exports}{ask} )"


def _place_of(checkout: Checkout) -> str:
    """Return, as a shell word, the folder that holds its `src` and `built`."""
    parent = '"$sw_home"/builds' if checkout.cache else '"$sw_run_folder"'
    return f"{parent}/{shlex.quote(checkout.name)}"


def _check_out(checkout: Checkout, unpacker: str) -> Iterator[str]:
    if checkout.cache:
        yield shlex.join(["sw_begin_build", checkout.name, checkout.cache, unpacker])
        return
    yield shlex.join(["sw_check_out", checkout.name, checkout.making, unpacker])
    if checkout.making:
        yield shlex.join(["sw_check_machine", checkout.name])


def _extractions(task: Task, checkout: Checkout, transport: Transport) -> Iterator[str]:
    for file in task.inputs:
        if file.name.startswith(checkout.folder):
            assert transport.fetch, "a transport for tasks with inputs must say how to fetch them"
            # Sources are dated now, or a compiler's cache could take them for those of another.
            flags = ("z" if file.name.endswith(".gz") else "") + ("m" if checkout.cache else "")
            source = [str(file.size), file.digest, *transport.fetch(task, file)]
            yield shlex.join(["sw_extract", flags, *source])


def _command(shape: Shape, task: Task) -> str:
    words = task.argv if shape.script is None else shape.shell
    # `env` would take such a program for one more variable.
    if words and "=" in words[0]:
        words = ["sh", "-c", 'exec "$0" "$@"', *words]
    if shape.script is None:
        return shlex.join(words)
    return f'{shlex.join(words) or "$sw_shell"} "$sw_root/script"'


def _fetch(
    task: Task, file: Input, transport: Transport, readers: Mapping[str, int]
) -> Iterator[str]:
    assert transport.fetch, "a transport for tasks with inputs must say how to fetch them"
    name = PurePosixPath(file.name)
    if name.is_absolute() or ".." in name.parts:
        raise Refused(
            f"inputs: {file.uri or file.name} has no place in a remote job's folder; "
            "use a relative path without `..`"
        )
    path = f'"$sw_dir"/{shlex.quote(_input_path(task, file))}'
    key = _content_key(file)
    how = f"sw_fetch_once {key}" if readers[key] > 1 else "sw_fetch"
    source = [str(file.size), "" if file.uri else file.digest, *transport.fetch(task, file)]
    yield f"{how} {path} {shlex.join(source)}"
    if file.executable:
        yield f"chmod +x {path}"


def _input_path(task: Task, file: Input) -> str:
    """Return where an input goes, as a path from the task's own folder in the job."""
    if not file.uri:
        return f"work/{file.name}"
    if folder := task.env.get("SWEEPD_IN"):
        return f"work/{folder}/{file.name}"
    return f"in/{file.name}"


def _refuse_clashing_inputs(task: Task) -> None:
    objects = {_input_path(task, file): file for file in task.inputs if file.uri}
    for file in task.inputs if objects else ():
        if not file.uri and (clash := objects.get(_input_path(task, file))):
            raise Refused(
                f"inputs: {clash.uri} and an earlier stage's output would both be "
                f"$SWEEPD_IN/{clash.name}; rename one of them"
            )


def _content_key(file: Input) -> str:
    return hashlib.sha256(repr((file.uri, file.digest)).encode()).hexdigest()[:24]


def _assignments(env: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in env.items())


def _write(path: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{path}"


def _function(name: str, commands: Sequence[str]) -> str:
    # It stops at the first failure. A long `&&` chain would overflow the stack of some shells.
    return f"{name}() {{ " + "".join(f"{command} || return\n" for command in commands) + ":; }"
