"""Runs one task's steps in order: `before`, warm-ups, the command and `after`."""

from __future__ import annotations

import errno
import math
import os
import signal
import time
from collections import deque

from sweepd_plugins.executors.supervisor import MARK, processes, sandbox
from sweepd_plugins.executors.supervisor import processes as memory
from sweepd_plugins.executors.supervisor.files import Log, Masker, remove_tree
from sweepd_plugins.executors.supervisor.processes import Delays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from resource import struct_rusage
    from typing import Any

    from sweepd_plugins.executors.supervisor.files import Folders
    from sweepd_plugins.executors.supervisor.main import Slot, Supervisor

WAIT = "wait"
"""One side of a duet stays here until its slot lets it go on."""
RESET = "reset"
"""Ends what the steps so far left running, and empties the task's folders."""


# Time for a straggler, such as the `tee` of a process substitution, to finish printing.
SETTLE_SECONDS = 0.5
# Process ids cannot have come full circle in so short a time.
BRIEF_SECONDS = 0.5
# Without a limit of its own, a hung `after` would keep a cancelled run for ever.
CLEAN_UP_SECONDS = 300
MAX_DEFERRED_BYTES = 16 * 2**20


def steps_of(spec: dict[str, Any], task: dict[str, Any]) -> list[str]:
    """Return a task's steps in order.

    An extra execution has a `before` and an `after` of its own. Otherwise it would use up what
    `before` made ready for the command, such as a cold cache.
    """
    before = ["before"] if spec["before"] else []
    opening = before + ["warm-up"] * spec["warmup"]
    closing = ["after"] if spec["after"] else []
    *extra_names, _ = task["executions"]
    extras = [step for name in extra_names for step in (*opening, name, *closing, RESET)]
    wait = [WAIT] if spec["duet"] else []
    return [*wait, *extras, *opening, *wait, "command", *wait, *closing]


class Attempt:
    """One attempt at a task. The supervisor's loop calls it as its processes print and exit."""

    def __init__(
        self, supervisor: Supervisor, slot: Slot, task: dict[str, Any], folders: Folders
    ) -> None:
        self.supervisor, self.slot, self.task, self.folders = supervisor, slot, task, folders
        self.spec = spec = supervisor.spec
        self.position: int = task["position"]
        self.mark = f"{spec['name']}/{self.position}/"
        self.log = Log(f"{spec['folder']}/{self.position}.log", spec["log_limit"])
        self.result: dict[str, Any] = {"outcome": "succeeded"}
        self.steps = deque(steps_of(spec, task))
        self.step = ""
        self.pid = self.pipe = 0
        self.running = False
        self.sessions: list[int] = []
        self.pipes: dict[int, Masker | None] = {}
        self.deferred = bytearray()
        self.step_began = self.heard = time.monotonic()
        self.measured_from = 0
        self.failed_step: str | None = None
        self.kill_at = self.settle_until = math.inf
        self.stopping = self.left_processes = False
        self.timeout: float | None = spec["timeout"]
        self.doomed: list[int] = []
        self.delays: Delays | None = None
        self.gate: sandbox.Gate | None = None
        self.sandbox_cpu_time = 0.0
        counts_in = folders.tmp if spec["sandbox"] else spec["folder"]
        self.counts_folder = f"{counts_in}/{self.position}.counts"
        self.setsid = spec["setsid"] if supervisor.adopts_orphans else None
        """Set if the command is started through this program, to learn its own peak memory."""

    @property
    def is_waiting(self) -> bool:
        return self.step == WAIT

    def advance(self) -> None:
        """Start the next step, or finish."""
        while self.steps:
            self.step = self.steps.popleft()
            is_well = self.result["outcome"] == "succeeded"
            if self.step == WAIT:
                self.stopping, self.settle_until = False, math.inf
                return None
            if self.step == RESET and not is_well:
                break
            if self.step == RESET:
                self._end_servers()
                self.folders.clear_outputs()
                self.folders.clear_tmp()
            elif self.step == "after" or is_well:
                try:
                    return self._spawn()
                except OSError as error:
                    self._failed_to_start(error)
        return self._finish()

    def _spawn(self) -> None:
        spec, task = self.spec, self.task
        is_before_or_after = self.step in ("before", "after")
        argv = spec[self.step] if is_before_or_after else spec["script"] or task["argv"]
        if self.step == "counting":
            argv = [*spec["counting"], self.counts_folder, *argv]
        env = {
            **spec["env"],
            **task["env"],
            "SWEEPD_OUT": self.folders.out,
            "TMPDIR": self.folders.tmp,
            MARK: self.mark + self.step,
        }
        self.measured_from = self.log.size
        self.stopping = False
        self.kill_at = self.settle_until = math.inf
        os.chdir(task["workdir"])
        handed = None
        if spec["sandbox"]:
            is_measured = self.step in ("command", "solo") and not spec["linger"]
            argv, handed = sandbox.wrap(
                spec["sandbox"], task, argv, env, self._leaves_servers(), has_gate=is_measured
            )
            self.gate = sandbox.Gate() if is_measured else None
            env = {MARK: env[MARK]}
        program = self.supervisor.locate(argv[0], env.get("PATH", os.defpath))
        if is_forked := self.setsid and self.step == "command":
            program, argv = self.setsid, [self.setsid, *argv]
        cpus, is_in_duet = self._cpus(), spec["duet"] and self.step == "command"
        # One side of a duet waits for the other half of the time, which says nothing of the host.
        if spec["notes_delays"] and self.step in ("command", "solo") and not is_in_duet:
            self.delays = Delays(cpus or self.supervisor.all_cpus)
        reader, writer = os.pipe()
        discards = spec["discard_output"] and not is_before_or_after
        descriptors = {1: self.supervisor.devnull if discards else writer, 2: writer}
        if self.gate:
            descriptors[sandbox.GATE_DESCRIPTOR] = self.gate.reader
        try:
            if cpus:
                os.sched_setaffinity(0, cpus)
            self.step_began = self.heard = time.monotonic()
            self.pid = self.supervisor.spawner.spawn(program, argv, env, descriptors)
            if is_forked:
                self.pid = memory.forked_child(self.pid, env[MARK], self.supervisor.by_pid)
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
            if handed:
                os.close(handed)
            if cpus:
                self.supervisor.leave_cpus()
        os.set_blocking(reader, False)
        self.running, self.pipe = True, reader
        self.sessions.append(self.pid)
        self.pipes[reader] = Masker(self.supervisor.secrets) if self.supervisor.secrets else None
        self.supervisor.spawned(self)

    def _open_gate(self) -> None:
        if self.gate:
            self.gate.open()
            self.gate = None

    def _cpus(self) -> list[int]:
        """Return the CPUs that the current step may use. An empty list means any."""
        is_on_core = self.spec["core_per_slot"] or self.step == "command"
        cpus: list[int] = self.spec["cpus"]
        return [self.slot.core] if is_on_core and self.slot.core is not None else cpus

    def _failed_to_start(self, error: OSError) -> None:
        self.delays = None
        self._open_gate()
        reason = f"cannot run {error.filename or 'the command'}: {error.strerror}"
        if error.errno == errno.ENOEXEC:
            reason += "; does it start with a #! line?"
        self.log.write(f"sweepd: {reason}\n".encode(errors="replace"))
        if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE):
            self._fail("infra_failed", reason)
        else:
            self._fail("failed", reason, 127 if error.errno == errno.ENOENT else 126)
        if self.step == self.failed_step:
            self.result["measured"] = (self.measured_from, self.log.size)

    def _fail(self, outcome: str, reason: str, exit_code: int | None = None) -> None:
        # The first fault is the one reported.
        if self.result["outcome"] == "succeeded":
            self.failed_step = self.step
            where = "" if self.step in ("command", WAIT) else f"{self.step}: "
            self.result.update(outcome=outcome, reason=where + reason)
            if exit_code is not None:
                self.result["exit_code"] = exit_code

    def read(self, pipe: int) -> bool:
        """Read what one pipe holds, and tell whether there may be more."""
        try:
            data = os.read(pipe, 2**16)
        except BlockingIOError:
            return False
        if not data:
            self._close(pipe)
            if pipe == self.pipe:
                self.pipe = 0
                self.settle_until = 0
            return False
        if pipe == self.pipe:
            self.heard = time.monotonic()
            if self.gate and sandbox.READY in data:
                data = data.replace(sandbox.READY, b"", 1)
                self.sandbox_cpu_time = sandbox.cpu_seconds_so_far(self.pid)
                self.step_began = time.monotonic()
                self._open_gate()
        masker = self.pipes[pipe]
        self._record(pipe, masker.feed(data) if masker else data)
        return True

    def _record(self, pipe: int, data: bytes) -> None:
        if pipe == self.pipe or self.step != "command":
            self.log.write(data)
        elif len(self.deferred) < MAX_DEFERRED_BYTES:
            # What a server from `before` prints must not be parsed as the command's result.
            self.deferred += data
            if len(self.deferred) >= MAX_DEFERRED_BYTES:
                self.deferred += b"\n[sweepd: further background output was dropped]\n"

    def _drain(self, pipe: int) -> None:
        for _ in range(64):  # more than a pipe holds, and an end if a survivor keeps writing
            if pipe not in self.pipes or not self.read(pipe):
                return

    def _close(self, pipe: int) -> None:
        if masker := self.pipes.pop(pipe):
            self._record(pipe, masker.feed(b""))
        self.supervisor.close_pipe(pipe)

    def exited(self, status: int, usage: struct_rusage, now: float) -> None:
        self.running = False
        code = os.waitstatus_to_exitcode(status)
        exit_code = 128 - code if code < 0 else code
        if self.step in ("command", "solo"):
            self._note_measures(usage, now - self.step_began)
        if self.step == "command":
            self.result["exit_code"] = exit_code
        if exit_code == 137 and not self.stopping and self.supervisor.saw_oom_kill():
            self._fail("out_of_memory", "the kernel killed it: out of memory", exit_code)
        elif code < 0:
            self._fail("failed", f"killed by signal {-code} ({signal.strsignal(-code)})", exit_code)
        elif code:
            self._fail("failed", f"exit code {code}", exit_code)
        self._drain(self.pipe)
        self._open_gate()  # still closed if the sandbox did not start
        if self.stopping:
            return
        if self.pipe and not self._leaves_servers():
            self.settle_until = now + SETTLE_SECONDS
        else:
            self._end_step()

    def _note_measures(self, usage: struct_rusage, wall_time: float) -> None:
        cpu_time = max(usage.ru_utime + usage.ru_stime - self.sandbox_cpu_time, 0)
        times = {"wall_time": wall_time, "cpu_time": cpu_time}
        others = self.delays.measures(wall_time, cpu_time) if self.delays else {}
        self.delays = None
        if self.step == "solo":
            others = {f"solo.{name}": value for name, value in (times | others).items()}
        else:
            peak = usage.ru_maxrss * 1024
            is_own = self.setsid or self.supervisor.memory_floor.is_below(peak)
            self.result.update(times, max_rss=peak if is_own else None)
        if others:
            self.result.setdefault("measures", {}).update(others)

    def _note_count(self) -> None:
        try:
            with open(os.open(f"{self.counts_folder}/total", os.O_NONBLOCK)) as file:
                counter, total = file.read(100).split()
            self.result.setdefault("measures", {})[f"instructions.{counter}"] = int(total)
            remove_tree(self.counts_folder)
        except (OSError, ValueError):
            self._fail("infra_failed", "the count was lost; is the disk full?")

    def sample_delays(self, now: float) -> None:
        if self.delays:
            self.delays.sample(self.pid, now - self.step_began)

    def _leaves_servers(self) -> bool:
        return not self.stopping and (self.step == "before" or self.spec["linger"])

    def stop(self, outcome: str, reason: str) -> None:
        """Send TERM now, and KILL after the grace period."""
        if self.stopping or not self.running:
            if outcome == "cancelled":
                self._fail(outcome, reason)
            return
        self._fail(outcome, reason)
        self.stopping = True
        self.kill_at = time.monotonic() + self.spec["grace"]
        self.doomed = processes.family(self.mark + self.step, [self.pid])
        processes.send(self.doomed, signal.SIGTERM)

    def cancel(self) -> None:
        if self.step != "after":
            self.stop("cancelled", "cancelled")
        self.timeout = self.timeout or CLEAN_UP_SECONDS

    def deadline(self) -> float:
        if self.stopping:
            return self.kill_at if self.running else time.monotonic() + 0.05
        if not self.running:
            return self.settle_until
        timeout, idle = self._time_limits()
        next_sample = self.delays.next_sample if self.delays else math.inf
        return min(self.step_began + min(timeout, next_sample), self.heard + idle)

    def _time_limits(self) -> tuple[float, float]:
        """Return `timeout` and `idle_timeout`, stretched if the way of measuring slows the step."""
        slowdown = self.task["executions"].get(self.step, 1)
        timeout, idle = self.timeout or math.inf, self.spec["idle_timeout"] or math.inf
        return timeout * slowdown, idle * slowdown

    def tick(self, now: float) -> None:
        if self.stopping and not self.running:
            if now >= self.kill_at or not processes.family(self.mark + self.step, self._doomed()):
                self._end_step()
        elif now < self.deadline():
            return
        elif self.stopping:
            processes.kill_family(self.mark + self.step, self._doomed())
        elif not self.running:
            self._end_step()
        else:
            timeout, idle = self._time_limits()
            if now >= self.step_began + timeout:
                self.stop("timed_out", f"still running after {timeout:g} s (timeout)")
            elif now >= self.heard + idle:
                self.stop("timed_out", f"silent for {idle:g} s (idle_timeout)")
            else:
                self.sample_delays(now)

    def _doomed(self) -> set[int]:
        """Return the sessions to end, among them any that were started below the step."""
        return {self.pid, *self.doomed}

    def _end_step(self) -> None:
        if not self._leaves_servers():
            is_brief = time.monotonic() - self.step_began < BRIEF_SECONDS
            if (
                self.stopping
                or self.pipe
                or not is_brief
                or self.supervisor.may_have_orphans(self.pid)
            ):
                processes.kill_family(self.mark + self.step, self._doomed())
                self.left_processes = True
            self._drain(self.pipe)
            if self.pipe:
                self._close(self.pipe)
        self.pipe, self.doomed = 0, []
        if self.step == (self.failed_step or "command"):
            self.result["measured"] = (self.measured_from, self.log.size)
        if self.step == "command":
            self.result["log_incomplete"] = self.log.cut
            self.log.write(bytes(self.deferred))
        elif self.step == "warm-up":
            self.folders.clear_outputs()
        elif self.step == "counting":
            self._note_count()
        self.advance()

    def _end_servers(self) -> None:
        if self.spec["before"]:
            processes.kill_family(self.mark, self.sessions)
        for pipe in list(self.pipes):
            self._drain(pipe)
            if pipe in self.pipes:
                self._close(pipe)

    def _finish(self) -> None:
        if not self.spec["linger"]:
            self._end_servers()
            outputs = f"{self.spec['folder']}/{self.position}.out"
            self.result["outputs"] = self.folders.hand_over_outputs(outputs)
            self.folders.clear_tmp()
            if self.left_processes:
                self.folders.rename(f"{self.spec['folder']}/after{self.position}")
        elif self.folders.has_outputs():  # they stay where the servers know them
            self.result["outputs"] = os.path.basename(self.folders.out)
        self.result["log_size"] = self.log.size
        self.log.close()
        self.log.cut = True  # a lingering server's pipe is still emptied, but into nothing
        self.supervisor.finished(self)
