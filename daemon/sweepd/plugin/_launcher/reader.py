"""Turns the stream of one execution of a job into spool files and observations."""

import threading
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path

from sweepd.plugin._executor import Link, Observation
from sweepd.plugin._launcher.endings import JobEnd, settle_unfinished
from sweepd.plugin._launcher.frames import Frame, FrameSplitter
from sweepd.plugin._launcher.journal import Journal
from sweepd.plugin._launcher.spool import (
    OutputsMissing,
    OutputsNotThere,
    Progress,
    TaskSpool,
)
from sweepd.plugin._launcher.verdict import judge
from sweepd.plugin._work import Batch, Task


class JobReader:
    """Safe from any thread. A new process that is given the same folder carries on from there.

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
        """Frames that were seen before are ignored, and a gap marks the log as incomplete."""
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
        """Tasks that run or have ended. With `end`, every pending task is ended or skipped."""
        with self._lock:
            finished = {at for at, spool in self._spools.items() if _ran_its_course(spool)}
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
            start, stop = progress.measured or (0, 0)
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
            if frame.kind == "data" and frame.words[0] in ("log", "measured", "json", "tar"):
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
        """State that is ahead of its files is dropped: the stream is read again."""
        place, tasks = self._journal.load()
        spools = {at: self._spool(at, progress) for at, progress in tasks.items()}
        if place and all(spool.is_intact() for spool in spools.values()):
            self._spools, self.complete, self._fatal = spools, place["complete"], place["fatal"]
            self._splitter = FrameSplitter(self._batch.name, place["offset"])


def _ran_its_course(spool: TaskSpool) -> bool:
    """Only the backend knows why a task was stopped, so such a one waits for the job's end."""
    return spool.progress.facts is not None and spool.progress.facts.get("fault") != "stopped"
