"""Submitting at most once, although SubmitJob has no idempotency token."""

import os
import time
from pathlib import Path

from sweepd.plugin import Json, Refused
from sweepd_plugins.executors.aws_batch.api import Aws, NotDone
from sweepd_plugins.executors.aws_batch.endings import FINAL_STATES


class Submission:
    """A note goes to disk before each SubmitJob, and is withdrawn only if the call did nothing."""

    def __init__(self, aws: Aws, queue: str, name: str, folder: Path) -> None:
        self._aws, self._queue, self._name, self._folder = aws, queue, name, folder

    def send(self, request: Json) -> str:
        note = self._write_note()
        try:
            reply = self._aws.batch(
                "submit_job", jobName=self._name, jobQueue=self._queue, **request
            )
        except (NotDone, Refused):
            note.unlink()
            raise
        except BaseException:
            # The wait for the job to show starts when the call ends, however long it took.
            note.touch()
            raise
        return str(reply["jobId"])

    @property
    def times_sent(self) -> int:
        return len(self._notes())

    def may_yet_appear(self, patience: float) -> bool:
        return any(abs(time.time() - note.stat().st_mtime) < patience for note in self._notes())

    def find(self) -> list[Json]:
        """Every job of this name, oldest first."""
        found = self._aws.pages(
            "list_jobs",
            "jobSummaryList",
            jobQueue=self._queue,
            filters=[{"name": "JOB_NAME", "values": [self._name]}],
        )
        parents = (job for job in found if ":" not in job["jobId"])
        return sorted(parents, key=lambda job: (job.get("createdAt", 0), job["jobId"]))

    def stop_all_but(self, job_id: str | None) -> list[str]:
        """Returns the ids of those that had not ended yet."""
        live = [job["jobId"] for job in self.find() if job["status"] not in FINAL_STATES]
        others = [other for other in live if other != job_id]
        for other in others:
            self._aws.batch("terminate_job", jobId=other, reason="sweepd does not need this job")
        return others

    def _notes(self) -> list[Path]:
        return list(self._folder.glob("sent-*"))

    def _write_note(self) -> Path:
        note = self._folder / f"sent-{time.time_ns()}"
        self._folder.mkdir(parents=True, exist_ok=True)
        note.touch()
        for folder in (self._folder, self._folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return note
