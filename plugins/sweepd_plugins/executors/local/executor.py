"""The local executor starts a detached supervisor for each batch, and reads its journal."""

import contextlib
import fcntl
import filecmp
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from functools import cache
from pathlib import Path

import sweepd_plugins
from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Input,
    Json,
    Limits,
    NotFound,
    ObjectStore,
    Observation,
    Refused,
    Shape,
    Storage,
    Task,
    TryLater,
    launcher,
)
from sweepd.plugin._internal import check_secret_names, spellings
from sweepd_plugins.executors.local import LocalConfig
from sweepd_plugins.executors.local.host import (
    instruction_counter,
    one_cpu_per_core,
    this_machine,
    usable_memory,
)
from sweepd_plugins.executors.local.sandbox import (
    HOME,
    check_host_view,
    check_sandbox,
    host_view_spec,
    sandbox_spec,
)
from sweepd_plugins.executors.supervisor import JOURNAL_VERSION, processes
from sweepd_plugins.executors.supervisor.files import remove_tree
from sweepd_plugins.executors.supervisor.main import claim_journal

# Jobs that have not begun by then go back to the engine, so no run holds a slot for long.
LEASE_SECONDS = 2.0
MAX_ERROR_CHARACTERS = 300


def write_spec(
    batch: Batch,
    folder: Path,
    secrets: Mapping[str, bytes],
    context: ExecutorContext,
    config: LocalConfig,
) -> bytes:
    shape, storage = batch.shape, context.storage
    core_per_slot = config.core_per_slot and not shape.is_step
    cpus = shape.settings.cpu_numbers()
    counts = "instructions" in shape.measures
    needs_cores = shape.duet or core_per_slot
    path = shape.host_env.get("PATH", os.defpath)

    def script_argv(name: str, text: str | None, shell: Sequence[str] = ()) -> list[str] | None:
        if text is None:
            return None
        # Replaced, not rewritten: after a crash, a first supervisor may already be running it.
        (folder / f"{name}.new").write_text(text, encoding="utf-8")
        (folder / f"{name}.new").replace(folder / name)
        return [*(shell or _default_shell(path)), str(folder / name)]

    spec: Json = {
        "name": batch.name,
        "folder": str(folder),
        "width": min(batch.width, len(batch.jobs)),
        "lease": LEASE_SECONDS,
        "script": script_argv("script", shape.script, shape.shell),
        "before": script_argv("before", shape.before),
        "after": script_argv("after", shape.after),
        "warmup": shape.warmup,
        "timeout": shape.timeout,
        "idle_timeout": shape.idle_timeout,
        "grace": shape.grace,
        "log_limit": shape.log_limit,
        "linger": shape.linger,
        "cpus": cpus,
        "cores": one_cpu_per_core(cpus or os.sched_getaffinity(0)) if needs_cores else [],
        "core_per_slot": core_per_slot,
        "duet": shape.duet,
        "notes_delays": "cpu_wait" in shape.measures or "steal" in shape.measures,
        "setsid": shutil.which("setsid") if "max_rss" in shape.measures else None,
        "counting": launcher.counting_command(instruction_counter(shape)) if counts else None,
        "discard_output": shape.discard_output,
        "env": {
            "PATH": path,
            **shape.host_env,
            **{name: os.fsdecode(value) for name, value in secrets.items()},
        },
        "sandbox": None,
        "masked": [each.hex() for each in spellings([*secrets.values(), *context.known_secrets()])],
        "jobs": [[_task_spec(shape, task, folder, storage) for task in job] for job in batch.jobs],
    }
    scripts = [spec[name][-1] for name in ("script", "before", "after") if spec[name]]
    if config.sandbox:
        spec |= {"sandbox": sandbox_spec(config.grant, shape, scripts), "setsid": None}
        spec["env"]["HOME"] = HOME
    elif shape.sees_host:
        spec |= {"sandbox": host_view_spec(shape, scripts), "setsid": None}
    return json.dumps(spec).encode()


def _task_spec(shape: Shape, task: Task, folder: Path, storage: Storage) -> Json:
    env = task.env
    if task.previous is not None:
        previous = folder / f"{task.position}.previous.json"
        if not previous.exists():
            previous.with_suffix(".new").write_text(json.dumps(task.previous))
            previous.with_suffix(".new").replace(previous)
        env = {**env, "SWEEPD_PREVIOUS": str(previous)}
    for item in task.inputs:
        if item.uri and isinstance(storage, ObjectStore):
            env = {"SWEEPD_IN": str(folder / f"{task.position}.in"), **env}
            target = Path(env["SWEEPD_IN"], item.name)
            # In a folder that the engine filled, a file of this name may be something else.
            if "SWEEPD_IN" in task.env or not target.exists():
                try:
                    storage.download(item.uri, folder / "download", item.digest)
                    _place_object(item, folder / "download", target)
                except (NotFound, Refused) as error:
                    return {"position": task.position, "refused": str(error)}
    return {
        "position": task.position,
        "argv": task.argv,
        "env": env,
        "workdir": str(task.workdir),
        "executions": shape.executions(task),
    }


def _place_object(item: Input, download: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(download, target)
    elif not filecmp.cmp(download, target, shallow=False):
        raise Refused(
            f"inputs: {item.uri} and an earlier stage's output would both be "
            f"$SWEEPD_IN/{item.name}; rename one of them"
        )


@cache
def _default_shell(path: str) -> list[str]:
    if bash := shutil.which("bash", path=path):
        return [bash, "-euo", "pipefail"]
    probe = subprocess.run(["/bin/sh", "-c", "set -o pipefail"], capture_output=True, check=False)
    return ["/bin/sh", "-eu"] if probe.returncode else ["/bin/sh", "-euo", "pipefail"]


# /proc rounds a start time to a clock tick.
START_TOLERANCE_SECONDS = 0.05


def _entries(lines: bytes) -> list[list[object]]:
    try:
        return list(json.loads(b"[" + lines.replace(b"\n", b",") + b"]"))
    except ValueError:  # a line was torn by a power cut
        apart = lines.split(b"\n")
        return [entry for line in apart for entry in _entries(line)] if len(apart) > 1 else []


class Journal:
    """A reader of a supervisor's journal. It reads on from where it stopped, so polls are cheap."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "journal"
        self._batch_name = folder.name
        self._offset = 0
        self.boot_id = ""
        self.supervisor_pid = 0
        self.lingers = False
        """The last task ended with processes left running."""
        self.has_finished = False
        """The supervisor left because nothing was left to do or to look after."""
        self.started: dict[int, dict[int, float]] = {}
        """For each running task, its steps' process ids with the uptime just after they began."""
        self.ended: dict[int, Json | None] = {}
        """A result, or None for a task that was skipped."""

    def catch_up(self) -> bool:
        """Read new entries, and tell whether the supervisor lived before they were read."""
        try:
            with self._path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    alive = False
                except BlockingIOError:
                    alive = True
                file.seek(self._offset)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return False
        for entry in _entries(whole_lines):
            self._take(entry)
        self._offset += len(whole_lines + newline)
        return alive

    def _take(self, entry: list[object]) -> None:
        match entry:
            case ["start", int(position)]:
                self.started[position] = {}
            case ["pid", int(position), int(pid), float(uptime)]:
                self.started.setdefault(position, {})[pid] = uptime
            case ["end", int(position), dict(result)]:
                self.started.pop(position, None)
                self.ended[position] = result
            case ["skip", int(position)]:
                self.ended[position] = None
            case ["linger"]:
                self.lingers = True
            case ["finish"]:
                self.has_finished = True
            case ["header", int(version), str(boot_id), int(pid)]:
                if version > JOURNAL_VERSION:
                    raise TryLater(f"{self._path} was written by a newer sweepd; upgrade")
                self.boot_id, self.supervisor_pid = boot_id, pid

    def kill_survivors(self) -> None:
        """End what a dead supervisor left running, and nothing that only reuses a process id."""
        if self.boot_id != processes.boot_id():
            return
        mark = f"{self._batch_name}/"
        leaders = {pid: at for steps in self.started.values() for pid, at in steps.items()}
        sessions = {
            process.session
            for process in processes.live_processes()
            if process.session in leaders
            and (
                process.started <= leaders[process.session] + START_TOLERANCE_SECONDS
                or process.has_mark(mark)
            )
        }
        if not processes.kill_family(mark, sessions):
            raise TryLater("a process of the last attempt will not die; is a disk hung?")


_START_SUPERVISOR = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from sweepd_plugins.executors.supervisor.main import main; main()"
)


class LocalExecutor(Executor):
    remote = False
    poll_interval = 0.25

    def __init__(self, config: LocalConfig, context: ExecutorContext) -> None:
        self._config, self._context = config, context
        cpus = os.sched_getaffinity(0)
        self._cpu_count = len(one_cpu_per_core(cpus) if config.core_per_slot else cpus)
        self.slots = config.slots or self._cpu_count
        self.is_sandboxed = config.sandbox
        self.memory = config.memory or usable_memory()
        self._host = socket.gethostname()
        self._journals: dict[str, Journal] = {}

    def check(self, shape: Shape) -> Limits:
        check_secret_names(shape.secrets, self._config.secrets, self._context.name)
        if self.is_sandboxed:
            check_sandbox(self._config.grant, self._context.name)
        elif shape.sees_host:
            check_host_view()
        shape.settings.cpu_numbers()
        if self._config.core_per_slot and (self._config.slots or 0) > self._cpu_count:
            raise Refused(
                f"executors.{self._context.name}.core_per_slot: the daemon may use "
                f"{self._cpu_count} cores; lower `slots` to that in the config"
            )
        counter = instruction_counter(shape) if "instructions" in shape.measures else ""
        switches = [name for name in ("core_per_slot", "sandbox") if getattr(self._config, name)]
        # Each sandbox has a loopback of its own, unless it is granted the network.
        is_cut_off = self.is_sandboxed and not self._config.grant.network
        services = () if is_cut_off else ("service_beside",)
        return Limits(
            max_jobs=2000,
            throttles=True,
            fingerprint="".join(switches) + counter,
            offers=("duet", "instructions", "discard_output", *services),
        )

    def prepare(self, batch: Batch) -> Handle:
        return {"version": 1}

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        folder = self._folder(batch)
        if self._was_claimed(batch):
            return handle
        try:
            (folder / "cancel").mkdir(parents=True, exist_ok=True)
            secrets = self._secrets(batch.shape)
            spec = write_spec(batch, folder, secrets, self._context, self._config)
            self._start_supervisor(batch, spec)
        except OSError as error:
            raise TryLater(f"cannot start a supervisor: {error}") from None
        if not self._was_claimed(batch):
            raise TryLater(f"the supervisor did not start: {self._supervisor_error(batch)}")
        return handle

    def _supervisor_error(self, batch: Batch) -> str:
        """Return the last line that the supervisor printed, which names what it died of."""
        try:
            printed = (self._folder(batch) / "errors").read_text(errors="replace")
        except OSError:
            return ""
        return printed.strip().rpartition("\n")[2][:MAX_ERROR_CHARACTERS]

    def _start_supervisor(self, batch: Batch, spec: bytes) -> None:
        root = Path(sweepd_plugins.__file__).parent.parent
        with (self._folder(batch) / "errors").open("ab") as errors:
            process = subprocess.Popen(
                [sys.executable, "-ISX", "utf8", "-c", _START_SUPERVISOR, root, batch.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd="/",
                env={},
                start_new_session=True,
            )

        def wake_at_exit() -> None:
            process.wait()
            self._context.wake(batch.name)

        threading.Thread(target=wake_at_exit, daemon=True).start()
        assert process.stdin and process.stdout
        with process.stdout:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(spec)
            process.stdout.read()

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        journal = self._journal(batch)
        alive = journal.catch_up()
        if not alive and not pending <= journal.ended.keys():
            journal.kill_survivors()
        observations = []
        for position in pending:
            if position in journal.ended:
                result = journal.ended[position]
                observations.append(self._ended(batch, position, result))
            elif not alive:
                observations.append(self._orphaned(batch, handle, position, journal))
            elif position in journal.started:
                observations.append(self._observation(batch, position, state="running"))
        # The journal's last lines may not outlive a power cut, but the handle does.
        return observations, {**handle, "lingers": journal.boot_id} if journal.lingers else handle

    def has_lost_processes(self, batch: Batch, handle: Handle) -> bool:
        if "lingers" not in handle:
            return False
        journal = Journal(self._folder(batch))
        is_fine = journal.catch_up() or journal.has_finished
        return not is_fine or handle["lingers"] != processes.boot_id()

    def _observation(self, batch: Batch, position: int, **fields: object) -> Observation:
        return Observation(
            position=position,
            external_id=f"{batch.name}/{position}",
            host=self._host,
            **fields,  # type: ignore[arg-type]
        )

    def _ended(self, batch: Batch, position: int, result: Json | None) -> Observation:
        if result is None:
            return Observation(position=position, state="skipped")
        fields = dict(result)
        if size := fields.pop("log_size", 0):
            log = fields["log"] = self._folder(batch) / f"{position}.log"
            # The journal can reach the disk before the log does.
            if not log.exists() or log.stat().st_size < size:
                return self._crashed(batch, position, "the host went down before the log was saved")
        if name := fields.pop("outputs", False):
            name = f"{position}.out" if name is True else name
            outputs = fields["outputs"] = self._folder(batch) / name
            if not outputs.exists():
                return self._crashed(batch, position, "its outputs were removed")
        if "measured" in fields:
            fields["measured"] = tuple(fields["measured"])
        return self._observation(batch, position, state="ended", machine=this_machine(), **fields)

    def _orphaned(
        self, batch: Batch, handle: Handle, position: int, journal: Journal
    ) -> Observation:
        if not (journal.supervisor_pid and self._folder(batch).exists()):
            reason = f"{self._folder(batch)} is gone"
            return self._observation(batch, position, state="ended", outcome="lost", reason=reason)
        # If nothing began, all are charged, or a supervisor that always dies would loop for ever.
        nothing_began = not (journal.started or journal.ended or handle.get("cancelled"))
        if position in journal.started or nothing_began:
            if error := self._supervisor_error(batch):
                return self._crashed(batch, position, f"its supervisor died: {error}")
            return self._crashed(batch, position, "its supervisor died, or the host went down")
        return Observation(position=position, state="skipped")

    def _crashed(self, batch: Batch, position: int, reason: str) -> Observation:
        log = self._folder(batch) / f"{position}.log"
        # On a full disk, the attempt's own flag has to do.
        with contextlib.suppress(OSError), log.open("ab") as file:
            file.write(f"\n[sweepd: log incomplete: {reason}]\n".encode())
        return self._observation(
            batch,
            position,
            state="ended",
            outcome="infra_failed",
            reason=reason,
            log=log if log.exists() else b"",
            log_incomplete=True,
        )

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        path = self._folder(batch) / f"{position}.log"
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            while chunk := file.read(2**20):
                yield chunk

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        folder = self._folder(batch)
        try:
            (folder / "cancel").mkdir(parents=True, exist_ok=True)
            # If no supervisor has claimed the journal yet, this makes sure that none will.
            if (journal := claim_journal(str(folder))) is not None:
                os.close(journal)
            for name in ["all"] if len(jobs) == len(batch.jobs) else map(str, jobs):
                (folder / "cancel" / name).touch()
        except OSError as error:
            raise TryLater(f"cannot cancel: {error}") from None
        return {**handle, "cancelled": True}

    def release(self, batch: Batch, handle: Handle) -> None:
        journal = self._journal(batch)
        if journal.catch_up():
            (self._folder(batch) / "cancel").mkdir(exist_ok=True)
            (self._folder(batch) / "cancel" / "all").touch()
            deadline = time.monotonic() + 5
            while journal.catch_up():
                if time.monotonic() > deadline:
                    raise TryLater("the supervisor has not ended yet")
                time.sleep(0.005)
        elif batch.shape.linger:
            journal.kill_survivors()
        try:
            remove_tree(str(self._folder(batch)))
        except OSError as error:
            raise TryLater(f"cannot remove {error.filename}: {error.strerror}") from None
        del self._journals[batch.name]

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        return list(self._secrets(shape).values())

    def _secrets(self, shape: Shape) -> dict[str, bytes]:
        check_secret_names(shape.secrets, self._config.secrets, self._context.name)
        values = {name: self._config.secrets[key].read() for name, key in shape.secrets.items()}
        for name, value in values.items():
            if b"\0" in value:
                raise Refused(f"secrets.{name}: a variable cannot hold NUL bytes; use base64")
        return values

    def _was_claimed(self, batch: Batch) -> bool:
        journal = self._journal(batch)
        journal.catch_up()
        return bool(journal.supervisor_pid)

    def _journal(self, batch: Batch) -> Journal:
        if batch.name not in self._journals:
            self._journals[batch.name] = Journal(self._folder(batch))
        return self._journals[batch.name]

    def _folder(self, batch: Batch) -> Path:
        return self._context.scratch / batch.name
