"""The supervisor's loop starts jobs as slots free up, waits for them, and writes the journal."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import select
import signal
import sys
import time
from collections import deque

from sweepd_plugins.executors.supervisor import JOURNAL_VERSION, libc, processes
from sweepd_plugins.executors.supervisor import processes as memory
from sweepd_plugins.executors.supervisor.attempt import Attempt
from sweepd_plugins.executors.supervisor.files import Folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CANCEL_CHECK_SECONDS = 0.1
MAX_IDS_TO_ASK_AFTER = 500


class Slot:
    """A slot runs one job at a time: its tasks in turn, or both sides of a duet at once."""

    def __init__(self, spec: dict[str, Any], number: int) -> None:
        self._spec, self._number = spec, number
        sides = ("a", "b") if spec["duet"] else ("",)
        self.folders = [Folders(f"{spec['folder']}/slot{number}{side}") for side in sides]
        self.job = -1
        self.tasks: deque[dict[str, Any]] = deque()
        self.attempts: list[Attempt] = []
        self.core: int | None = None
        self._core_lock: int | None = None
        self._turns: deque[list[Attempt]] = deque()

    def begin(self, attempts: list[Attempt]) -> None:
        self.attempts = list(attempts)
        if attempts and self._spec["cores"]:
            self._reserve_core(self._spec["cores"])
        if self._spec["duet"]:
            # Only the commands run at once, so that no other step disturbs one of them.
            in_turn = [[attempt] for attempt in attempts]
            self._turns = deque([*in_turn, attempts, *in_turn])
        for attempt in attempts:
            attempt.advance()

    def advance_duet(self) -> None:
        while self._turns and all(attempt.is_waiting for attempt in self.attempts):
            for attempt in self._turns.popleft():
                if attempt in self.attempts:
                    attempt.advance()

    def remove(self, attempt: Attempt) -> None:
        self.attempts.remove(attempt)
        if not self.attempts and self._core_lock is not None:
            os.close(self._core_lock)
            self._core_lock = None

    def _reserve_core(self, cores: list[int]) -> None:
        # All supervisors on the host see a lock on the CPU's folder, and it dies with its holder.
        # If every core is taken, one is shared: waiting could mean waiting for another daemon's
        # run.
        for core in cores:
            try:
                lock = os.open(f"/sys/devices/system/cpu/cpu{core}", os.O_RDONLY)
            except OSError:
                continue
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(lock)
            else:
                self.core, self._core_lock = core, lock
                return
        self.core = cores[(os.getpid() + self._number) % len(cores)]


class Supervisor:
    def __init__(self, spec: dict[str, Any], journal: int) -> None:
        self.spec, self.journal = spec, journal
        self.adopts_orphans = libc.adopt_orphans()
        self.spawner = libc.Spawner()
        self.devnull = os.open(os.devnull, os.O_WRONLY)
        self.loadavg = os.open("/proc/loadavg", os.O_RDONLY)
        self.secrets = [bytes.fromhex(each) for each in spec["masked"]]
        self.waiting = deque(enumerate(spec["jobs"]))
        self.slots = [Slot(spec, number) for number in range(spec["width"])]
        self.by_pid: dict[int, Attempt] = {}
        self.by_pipe: dict[int, Attempt] = {}
        self.programs: dict[tuple[str, str], str] = {}
        self.cancelled: set[int] = set()
        self.released = self.last_orphan_was_killed = False
        self.cancel_due = 0.0
        self.lease_ends = time.monotonic() + spec["lease"]
        self.oom_kills = processes.oom_kills()
        self.memory_floor = memory.MemoryFloor()
        self.all_cpus = os.sched_getaffinity(0)
        self.poller = select.epoll()
        self.wakeup, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        self.poller.register(self.wakeup, select.EPOLLIN)

    def run(self) -> None:
        while True:
            now = time.monotonic()
            if now >= self.cancel_due:
                self._look_for_cancels()
                self.cancel_due = now + CANCEL_CHECK_SECONDS
            for slot in self.slots:
                for attempt in list(slot.attempts):
                    attempt.tick(now)
                self._fill(slot)
            if now > self.lease_ends:
                # The engine shares slots between runs only when it cuts a batch.
                while self.waiting:
                    self._skip(self.waiting.popleft()[1])
            deadlines = [attempt.deadline() for slot in self.slots for attempt in slot.attempts]
            if not deadlines and not self._lingers():
                break
            self._wait(min([self.cancel_due, *deadlines]) - time.monotonic())
        if processes.has_child():
            processes.kill_family(self.spec["name"] + "/", (), parent=os.getpid())
        if self.spec["linger"] and not self.last_orphan_was_killed:
            self._write('["finish"]')

    def _lingers(self) -> bool:
        return self.spec["linger"] and not self.released and processes.has_child()

    def _wait(self, seconds: float) -> None:
        ready = self.poller.poll(max(seconds, 0))
        now = time.monotonic()
        exits = []
        for descriptor, _ in ready:
            if descriptor == self.wakeup:
                os.read(self.wakeup, 4096)
                exits = self._reap(now)
            elif attempt := self.by_pipe.get(descriptor):
                attempt.read(descriptor)
        for pid, status, usage in exits:
            if attempt := self.by_pid.pop(pid, None):
                attempt.exited(status, usage, now)
            elif not self.by_pid:
                self.last_orphan_was_killed = os.waitstatus_to_exitcode(status) == -signal.SIGKILL

    def _reap(self, now: float) -> list[tuple[int, int, Any]]:
        exits = []
        try:
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if attempt := self.by_pid.get(exited.si_pid):
                    attempt.sample_delays(now)  # reaping takes it out of /proc
                exits.append(os.wait4(exited.si_pid, 0))
        except ChildProcessError:
            pass
        return exits

    def _fill(self, slot: Slot) -> None:
        slot.advance_duet()
        while not slot.attempts and (slot.tasks or self.waiting):
            if not slot.tasks:
                slot.job, tasks = self.waiting.popleft()
                slot.tasks.extend(tasks)
            attempts = []
            for folders in slot.folders[: len(slot.tasks)]:
                task = slot.tasks.popleft()
                if slot.job in self.cancelled:
                    self._skip([task])
                elif "refused" in task:
                    result = {"outcome": "rejected", "reason": task["refused"]}
                    self._write(json.dumps(["end", task["position"], result]))
                else:
                    self._write(f'["start",{task["position"]}]')
                    attempts.append(Attempt(self, slot, task, folders))
            slot.begin(attempts)
            slot.advance_duet()

    def _look_for_cancels(self) -> None:
        try:
            words = os.listdir(f"{self.spec['folder']}/cancel")
        except FileNotFoundError:  # the state folder was removed, so no one is listening
            words = ["all"]
        self.released = "all" in words
        cancelled = set(range(len(self.spec["jobs"])) if self.released else map(int, words))
        if cancelled == self.cancelled:
            return
        self.cancelled = cancelled
        for number, tasks in self.waiting:
            if number in self.cancelled:
                self._skip(tasks)
        self.waiting = deque(job for job in self.waiting if job[0] not in self.cancelled)
        for slot in self.slots:
            for attempt in slot.attempts if slot.job in self.cancelled else ():
                attempt.cancel()

    def _skip(self, tasks: list[dict[str, Any]]) -> None:
        for task in tasks:
            self._write(f'["skip",{task["position"]}]')

    def _write(self, line: str) -> None:
        data = line.encode() + b"\n"
        while data:
            try:
                data = data[os.write(self.journal, data) :]
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                time.sleep(1)  # giving up would lose a finished result

    def locate(self, program: str, path: str) -> str:
        """Search the task's PATH. `posix_spawnp` would search the supervisor's."""
        if "/" in program:
            return program
        if known := self.programs.get((program, path)):
            return known
        for folder in path.split(":"):
            candidate = os.path.join(folder or ".", program)
            if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
                if os.path.isabs(candidate):
                    self.programs[program, path] = candidate
                return candidate
        raise FileNotFoundError(errno.ENOENT, "not found in PATH", program)

    def leave_cpus(self) -> None:
        # A child inherits the affinity that it was started with; then keep out of its way.
        taken = {slot.core for slot in self.slots if slot.attempts} | set(self.spec["cpus"])
        os.sched_setaffinity(0, self.all_cpus - taken or self.all_cpus)

    def spawned(self, attempt: Attempt) -> None:
        self.by_pid[attempt.pid] = self.by_pipe[attempt.pipe] = attempt
        self.poller.register(attempt.pipe, select.EPOLLIN)
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._write(f'["pid",{attempt.position},{attempt.pid},{uptime:.3f}]')

    def close_pipe(self, pipe: int) -> None:
        del self.by_pipe[pipe]
        self.poller.unregister(pipe)
        os.close(pipe)

    def finished(self, attempt: Attempt) -> None:
        if self._lingers():
            self._write('["linger"]')
        attempt.slot.remove(attempt)  # first, so that the next batch finds its core free
        self._write(json.dumps(["end", attempt.position, attempt.result]))

    def saw_oom_kill(self) -> bool:
        before, self.oom_kills = self.oom_kills, processes.oom_kills()
        return self.oom_kills > before

    def may_have_orphans(self, since_pid: int) -> bool:
        # Whatever a step leaves behind becomes our child, and has a later id than the step. Asking
        # after those few ids is far cheaper than a search of /proc.
        newest = int(os.pread(self.loadavg, 128, 0).split()[-1])
        if not self.adopts_orphans or not 0 <= newest - since_pid < MAX_IDS_TO_ASK_AFTER:
            return True
        later = range(since_pid + 1, newest + 1)
        return any(pid not in self.by_pid and processes.has_child(os.P_PID, pid) for pid in later)


def claim_journal(folder: str) -> int | None:
    """Lock the journal and write its header, unless someone has: a batch runs at most once."""
    journal = os.open(f"{folder}/journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    while not os.fstat(journal).st_size:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # a rival, or the daemon testing for life
            time.sleep(0.005)
            continue
        if os.fstat(journal).st_size:
            break
        header = ["header", JOURNAL_VERSION, processes.boot_id(), os.getpid()]
        os.write(journal, json.dumps(header).encode() + b"\n")
        return journal
    os.close(journal)
    return None


def main() -> None:
    """Run one batch. It arrives on standard input, so that secrets touch no disk."""
    try:
        spec = json.loads(sys.stdin.buffer.read())
    except ValueError:  # the daemon died while writing; its successor submits again
        return
    journal = claim_journal(spec["folder"])
    if journal is None:
        return
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)  # the daemon waits for this
    Supervisor(spec, journal).run()
    os._exit(0)
