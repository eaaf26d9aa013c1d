"""Turns the stream of one execution of a job into observations of its tasks."""

import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.base.values import Machine, Outcome
from sweepd.plugin._executor import Batch, Link, Observation, Shape, Task
from sweepd.plugin._launcher.stream import (
    LOG_LABELS,
    Frame,
    FrameSplitter,
    Journal,
    OutputsMissing,
    OutputsNotThere,
    Progress,
    TaskSpool,
)

# For fetching inputs and sending outputs, which no timeout of the sweep covers.
_TRANSFER_SECONDS = 600
_REPORT_SECONDS = 15


@dataclass(frozen=True)
class JobEnd:
    """How the backend says that a job ended. `succeeded` means that the launcher exited with 0."""

    outcome: Outcome
    reason: str = ""
    exit_code: int | None = None


def settle_unfinished(
    positions: Sequence[int], begun: Set[int], finished: Set[int], end: JobEnd, is_duet: bool
) -> Iterator[Observation]:
    """Settle the tasks of an ended job: the running one is charged, and later ones are skipped.

    If none began all are charged, or a job that can never start would be sent for ever. A task
    that must have finished, because a later one began or the launcher ended well, is `lost`.
    The sides of a duet share one fate.
    """
    latest = None if is_duet else max(begun, default=None)
    for position in positions:
        if position in finished:
            continue
        if end.outcome == "succeeded" or (latest is not None and position < latest):
            reason = end.reason if end.outcome == "succeeded" else ""
            reason = reason or "its result is missing from the job's log"
            yield Observation(position=position, state="ended", outcome="lost", reason=reason)
        elif latest is None or position == latest:
            yield Observation(
                position=position,
                state="ended",
                outcome=end.outcome,
                reason=end.reason,
                exit_code=end.exit_code,
            )
        else:
            yield Observation(position=position, state="skipped")


def stop_time(shape: Shape) -> float:
    """Return seconds that the launcher needs after TERM to end the item, run `after` and report."""
    after = (min(shape.timeout or 60, 60) + shape.grace) if shape.after else 0
    return (shape.grace + after) * (2 if shape.duet else 1) + _REPORT_SECONDS


def job_deadline(shape: Shape, tasks: int) -> float | None:
    """Return the seconds that no healthy job outlasts, or None if the sweep has no timeout."""
    if shape.timeout is None:
        return None
    around = shape.warmup + (shape.before is not None) + (shape.after is not None)
    steps = sum(stretch + around for stretch in shape.executions().values())
    return tasks * (steps * (shape.timeout + 2 * shape.grace) + _TRANSFER_SECONDS)


class Absences:
    """A count of polls that tells "gone" from "not visible yet". It is safe to lose on restart."""

    def __init__(self, grace_seconds: float, polls: int = 3) -> None:
        self._grace, self._polls = grace_seconds, polls
        self._missed: dict[Hashable, tuple[float, int]] = {}

    def missing(self, key: Hashable) -> bool:
        """Note that a good answer lacked `key`, and tell whether that has lasted long enough."""
        since, count = self._missed.get(key, (time.monotonic(), 0))
        self._missed[key] = since, count + 1
        return count + 1 >= self._polls and time.monotonic() - since >= self._grace

    def found(self, key: Hashable) -> None:
        self._missed.pop(key, None)


# /proc/uptime counts hundredths, and is read a moment apart from the wall clock.
_CLOCKS_MAY_DIFFER = 0.25
_STEPS = {
    "command": "the command",
    "warmup": "a warm-up",
    "before": "`before`",
    "after": "`after`",
    "solo": "the command, run alone",
    "counting": "the command, while counted",
}


def judge(position: int, facts: Mapping[str, str], shape: Shape) -> Observation:
    outcome, reason = _outcome(facts, shape)
    status = facts.get("status") if facts.get("step") != "outputs" else None
    code = status or facts.get("code")
    return Observation(
        position=position,
        state="ended",
        outcome=outcome,
        reason=reason,
        exit_code=int(code) if code else None,
        wall_time=_wall_time(facts.get("began", ""), facts.get("ended", "")),
        cpu_time=_cpu_time(facts.get("cpu", "")),
        measures=_measures(facts),
        machine=_machine(facts.get("machine", "")),
    )


def _measures(facts: Mapping[str, str]) -> dict[str, float]:
    found = {
        "solo.wall_time": _wall_time(facts.get("solo.began", ""), facts.get("solo.ended", "")),
        "solo.cpu_time": _cpu_time(facts.get("solo.cpu", "")),
        "cpu_tick": int(facts["tick"]) / 1000 if "tick" in facts else None,
    }
    found |= {name: int(text) for name, text in facts.items() if name.startswith("instructions.")}
    return {name: value for name, value in found.items() if value is not None}


def _machine(fact: str) -> Machine | None:
    """Read a machine from `CORES,KERNEL,WORD,WORD...`, where the words name the CPU."""
    found = re.fullmatch(r"([0-9]{1,6}),([^,]*),?(.*)", fact)
    if not found or not (found[2] or found[3]):
        return None
    return Machine.named(found[3].replace(",", " "), int(found[1]), found[2])


def _outcome(facts: Mapping[str, str], shape: Shape) -> tuple[Outcome, str]:
    step = _STEPS.get(facts.get("step", "").rstrip("0123456789"), "it")
    stretch = shape.executions().get(facts.get("step", ""), 1)
    match facts.get("fault"):
        case None:
            return "succeeded", ""
        case "exit":
            hint = " (program not found)" if facts["status"] == "127" else ""
            where = "" if facts.get("step") == "command" else f"{step}: "
            return "failed", f"{where}exit code {facts['status']}{hint}"
        case "timeout":
            return (
                "timed_out",
                f"{step} ran past the timeout of {(shape.timeout or 0) * stretch:g}s",
            )
        case "idle":
            return (
                "timed_out",
                f"{step} printed nothing for {(shape.idle_timeout or 0) * stretch:g}s",
            )
        case "oom":
            return "out_of_memory", f"{step} ran out of memory; raise resources.memory"
        case "stage":
            return "infra_failed", "its folder and inputs could not be made ready; see its log"
        case "stray":
            return "failed", (
                "Python would take the project from outside this build; see its log, or have "
                "steps.build install the project into a virtualenv of its own"
            )
        case "spoilt":
            return "infra_failed", (
                "its kept build was written to, through a path that is baked into it, while "
                "another run was using it too; run one at a time, or give --rebuild"
            )
        case "send":
            return "infra_failed", "its outputs could not be sent; see its log"
        case "pack":
            return "failed", "its outputs could not be packed; see its log"
        case "bulky":
            return "failed", (
                f"its outputs ({facts['status']} bytes) are too large to travel in the job's log; "
                "configure S3 storage, or write less to $SWEEPD_OUT"
            )
        case "vanished":
            return "infra_failed", f"the process that watched {step} died, or the disk is full"
        case fault:
            return "malformed", f"the launcher reported an unknown fault, {fault!r}"


def _wall_time(began: str, ended: str) -> float | None:
    """Subtract two `WALL/STEADY` stamps, by the finer wall clock unless it was set meanwhile."""
    wall, steady = (
        float(end) - float(start) if start and end else None
        for start, end in zip(_clocks(began), _clocks(ended), strict=True)
    )
    if steady is not None and (wall is None or wall < 0 or abs(wall - steady) > _CLOCKS_MAY_DIFFER):
        return round(steady, 2)
    return None if wall is None or wall < 0 else round(wall, 6)


def _clocks(stamp: str) -> tuple[str, str]:
    # bash writes its clock with the locale's decimal mark.
    wall, _, steady = stamp.replace(",", ".").partition("/")
    return wall, steady


def _cpu_time(times: str) -> float | None:
    parts = re.findall(r"(\d+)m(\d+(?:\.\d+)?)s", times.replace(",", "."))
    return round(sum(int(m) * 60 + float(s) for m, s in parts), 6) if len(parts) == 2 else None


class JobReader:
    """A thread-safe reader of one job's stream. A new process carries on from the same folder.

    `retrieve` puts at a path the tar file that `Transport.send` took away, or returns False.
    """

    def __init__(
        self,
        batch: Batch,
        job: int,
        folder: Path,
        retrieve: Callable[[Task, Path], bool] | None = None,
    ) -> None:
        self._batch, self._folder, self._retrieve = batch, folder, retrieve
        self._tasks = {task.position: task for task in batch.jobs[job]}
        self._lock = threading.Lock()
        self._spools: dict[int, TaskSpool] = {}
        self._unsaved: set[int] = set()
        self._splitter = FrameSplitter(batch.name)
        self._journal = Journal(folder)
        self._fatal = ""
        self.complete = False
        """The launcher has said that it ran every task."""
        self._load()

    def resume(self) -> int:
        """Forget a half-read frame. Returns how many bytes had been fed before it.

        That is where to read on from, unless some of the stream was fed twice.
        """
        with self._lock:
            old = self._splitter
            self._splitter = FrameSplitter(self._batch.name, old.offset, old.noise)
            return old.offset

    def feed(self, data: bytes) -> None:
        """Take more of the stream. Repeated frames are ignored; a gap marks the log incomplete."""
        with self._lock:
            changed = False
            for frame in self._splitter.feed(data):
                self._take(frame)
                changed = True
            if changed:
                self._save()

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        with self._lock:
            spool = self._spools.get(position)
            left = spool.progress.sizes.get("log", 0) - offset if spool else 0
        if spool and left > 0:
            with spool.path("log").open("rb") as file:
                file.seek(offset)
                while chunk := file.read(min(left, 2**20)):
                    left -= len(chunk)
                    yield chunk

    def observe(
        self,
        pending: Set[int],
        end: JobEnd | None = None,
        *,
        external_id: str = "",
        host: str = "",
        links: Sequence[Link] = (),
    ) -> list[Observation]:
        """Report the tasks that run or have ended. With `end`, settle every pending task."""
        with self._lock:
            finished = {at for at, spool in self._spools.items() if _has_finished(spool)}
            found = [
                self._result(at, job_is_over=end is not None)
                for at in sorted(finished)
                if at in pending
            ]
            if end is None:
                found += [
                    Observation(position=at, state="running")
                    for at in self._spools
                    if at in pending and at not in finished
                ]
            else:
                found += self._unfinished(pending, finished, end)
        for observation in found:
            if observation.state != "skipped":
                observation.external_id, observation.host = external_id, host
                observation.links = links
        return found

    def _result(self, position: int, job_is_over: bool) -> Observation:
        spool = self._spools[position]
        result = judge(position, spool.progress.facts or {}, self._batch.shape)
        try:
            self._attach(result, spool)
        except OutputsMissing as error:
            if isinstance(error, OutputsNotThere) and not job_is_over:
                return Observation(position=position, state="running")
            if result.outcome == "succeeded":
                result.outcome, result.reason = "infra_failed", str(error)
        return result

    def _unfinished(self, pending: Set[int], finished: Set[int], end: JobEnd) -> list[Observation]:
        if self._fatal:
            end = JobEnd("rejected", self._fatal)
        elif self.complete and end.outcome != "succeeded":
            end = JobEnd("succeeded")
        begun, is_duet = self._spools.keys(), self._batch.shape.duet
        settled = settle_unfinished(list(self._tasks), begun, finished, end, is_duet)
        found = [result for result in settled if result.position in pending]
        for result in found:
            if spool := self._spools.get(result.position):
                spool.abandon()
                self._unsaved.add(result.position)
                self._save()
                try:
                    self._attach(result, spool)
                except OutputsMissing:
                    result.outputs = None
            elif result.state == "ended" and not self._spools:
                result.log = self._splitter.noise + self._splitter.unfinished_line
        return found

    def _attach(self, result: Observation, spool: TaskSpool) -> None:
        progress, task, retrieve = spool.progress, self._tasks[result.position], self._retrieve
        if size := progress.sizes.get("log", 0):
            result.log = spool.path("log")
            start, stop = spool.telling_span()
            result.measured = None if (start, stop) == (0, size) else (start, stop)
        result.log_incomplete = spool.log_incomplete
        if progress.facts is not None:
            result.outputs = spool.unpack(lambda to: retrieve is not None and retrieve(task, to))

    def _take(self, frame: Frame) -> None:
        if frame.kind == "complete":
            self.complete = True
        elif frame.kind == "fatal":
            self._fatal = " ".join(frame.words)
        elif frame.position in self._tasks:
            if frame.position not in self._spools:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._spools[frame.position] = self._spool(frame.position, Progress())
            spool = self._spools[frame.position]
            self._unsaved.add(frame.position)
            if frame.kind == "data" and frame.words[0] in (*LOG_LABELS, "json", "tar"):
                spool.add(frame.words[0], int(frame.words[1]), frame.content)
            elif frame.kind == "end":
                spool.close(dict(word.partition("=")[::2] for word in frame.words))

    def _spool(self, position: int, progress: Progress) -> TaskSpool:
        return TaskSpool(self._folder, position, progress, self._batch.shape.log_limit)

    def _save(self) -> None:
        place = {"offset": self._splitter.offset, "complete": self.complete, "fatal": self._fatal}
        self._journal.save(place, self._spools, self._unsaved)
        self._unsaved.clear()

    def _load(self) -> None:
        # State that is ahead of its files is dropped: the stream is read again.
        place, tasks = self._journal.load()
        spools = {at: self._spool(at, progress) for at, progress in tasks.items()}
        if place and all(spool.is_intact() for spool in spools.values()):
            self._spools, self.complete, self._fatal = spools, place["complete"], place["fatal"]
            self._splitter = FrameSplitter(self._batch.name, place["offset"])


def _has_finished(spool: TaskSpool) -> bool:
    # Only the backend knows why a task was stopped, so such a one waits for the job's end.
    return spool.progress.facts is not None and spool.progress.facts.get("fault") != "stopped"
