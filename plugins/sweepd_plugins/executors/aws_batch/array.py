"""Follows one submitted job: an array, or a plain job that stands for an array of one."""

import re
import threading
import time
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import quote

from sweepd.plugin import (
    Batch,
    JobEnd,
    Json,
    Link,
    NotFound,
    Observation,
    Outcome,
    Refused,
    launcher,
)
from sweepd_plugins.executors.aws_batch.api import Aws, NoSuchResource
from sweepd_plugins.executors.aws_batch.definitions import container_of
from sweepd_plugins.executors.aws_batch.files import BatchFiles

FINAL_STATES = ("SUCCEEDED", "FAILED")

# Batch's texts are no contract, so they are matched leniently.
_BY_TEXT: list[tuple[str, Outcome, str]] = [
    (
        r"Host EC2|Your Spot Task was interrupted",
        "infra_failed",
        "the machine was reclaimed or lost",
    ),
    (r"OutOfMemoryError", "out_of_memory", "the job ran out of memory; raise resources.memory"),
    (r"Job attempt duration exceeded", "timed_out", "the job ran past its time limit"),
    (
        r"CannotPull.*(not found|manifest unknown|does not exist|denied|not authorized)",
        "rejected",
        "the image cannot be pulled; check its name and the execution role",
    ),
    (r"CannotPull", "infra_failed", "the image could not be pulled"),
    (
        r"Cannot(Start|Create)Container.*(executable file not found|no such file)",
        "rejected",
        "the container cannot start; the image needs `sh`",
    ),
    (
        r"ResourceInitializationError.*(AccessDenied|ResourceNotFound)",
        "rejected",
        "a secret or log group cannot be used; check its ARN and the execution role",
    ),
    (r"Container Overrides length", "rejected", "Batch refused the job"),
    (
        r"Cancell?ed by JobStateTimeLimit|CAPACITY:|MISCONFIGURATION:|UNDETERMINED",
        "expired",
        "the queue gave the job up",
    ),
]
# 120 and 121 are from bootstrap.sh, and 125 is from the launcher.
_BY_EXIT_CODE: dict[int, tuple[Outcome, str]] = {
    120: ("rejected", "the image needs curl 7.87 or later (with a job role), or the aws program"),
    121: (
        "infra_failed",
        "the job could not fetch its manifest from S3; its log says why. Check job_role, "
        "storage.job_endpoint and that /tmp is writable",
    ),
    125: ("rejected", "the image lacks a program that the launcher needs; see its log"),
}


def job_end(job: Json, cancelled: bool) -> JobEnd:
    container = container_of(job)
    texts = [text for text in (container.get("reason"), job.get("statusReason")) if text]
    said = "; ".join(texts)
    if job["status"] == "SUCCEEDED":
        return JobEnd("succeeded", "the job ended, but its result is in neither S3 nor CloudWatch")
    if cancelled:
        return JobEnd("cancelled")
    for pattern, outcome, meaning in _BY_TEXT:
        if any(re.match(pattern, text, re.DOTALL) for text in texts):
            return JobEnd(outcome, f"{meaning} ({said})")
    if (code := container.get("exitCode")) in _BY_EXIT_CODE:
        return JobEnd(*_BY_EXIT_CODE[code])
    status = "" if code is None else f" with status {code}"
    return JobEnd("infra_failed", f"the job failed{status} ({said or 'Batch gave no reason'})")


_CONSOLES = {"cn-": "console.amazonaws.cn", "us-gov-": "console.amazonaws-us-gov.com"}
# A busy stream has no last page.
_PAGES_AT_A_TIME = 50


def log_stream(job: Json) -> Json | None:
    container = container_of(job)
    options = container.get("logConfiguration", {}).get("options", {})
    if not (stream := container.get("logStreamName")):
        return None
    return {"logGroupName": options.get("awslogs-group", "/aws/batch/job"), "logStreamName": stream}


def console_links(region: str, job: Json) -> list[Link]:
    host = next(
        (host for start, host in _CONSOLES.items() if region.startswith(start)),
        "console.aws.amazon.com",
    )
    page = f"https://{host}/%s/home?region={region}#"
    links = [Link("job", f"{page % 'batch'}jobs/detail/{job['jobId']}")]
    if stream := log_stream(job):
        # The console wants names escaped twice, with `$` for the second `%`.
        group, name = (quote(text, safe="").replace("%", "$25") for text in stream.values())
        path = f"logsV2:log-groups/log-group/{group}/log-events/{name}"
        links.append(Link("cloudwatch", page % "cloudwatch" + path))
    return links


class Tail:
    """A follower of one CloudWatch stream. A new process starts at the head, which is safe."""

    def __init__(self, aws: Aws, reader: launcher.JobReader) -> None:
        self._aws, self.reader = aws, reader
        self.stream: Json | None = None
        self._token: Json = {}
        self._lock = threading.Lock()

    def catch_up(self) -> bool:
        """Feed new log events to the reader, and tell whether all that has arrived was read."""
        with self._lock:
            for _ in range(_PAGES_AT_A_TIME):
                if not self.stream or not self._read_page(self.stream):
                    return True
            return False

    def _read_page(self, stream: Json) -> bool:
        request = {**stream, **self._token, "startFromHead": True}
        try:
            page = self._aws.call("logs", "get_log_events", request)
        except NoSuchResource:
            return False
        except Refused:
            # Tokens last a day, and an expired one would fail for ever.
            self._token = {}
            raise
        self.reader.feed("".join(f"{event['message']}\n" for event in page["events"]).encode())
        # An empty page is not the end; getting the same token back is.
        sent, self._token = self._token, {"nextToken": page["nextForwardToken"]}
        return sent != self._token


# In the order that a job passes through them, so that one which moves on is met again.
_STATES = ("SUBMITTED", "PENDING", "RUNNABLE", "STARTING", "RUNNING", *FINAL_STATES)
_LIST_PAGE = 1000
# Up to here, describing every child takes fewer calls than listing every state.
_FEW_JOBS = 500
_JOBS_PER_POLL = 300
_LOG_DELAY_SECONDS = 30
_TERMINATE_AGAIN_SECONDS = 60
_LOST = JobEnd("lost", "AWS Batch no longer knows the job")


class Array:
    def __init__(
        self, aws: Aws, batch: Batch, job_id: str, files: BatchFiles, folder: Path, patience: float
    ) -> None:
        self._aws, self._batch, self._files, self._folder = aws, batch, files, folder
        self.job_id = job_id
        self._job_of = {task.position: n for n, job in enumerate(batch.jobs) for task in job}
        self._absences = launcher.Absences(patience)
        self._late_logs = launcher.Absences(min(patience, _LOG_DELAY_SECONDS), polls=2)
        self._terminated: dict[str, float] = {}
        self._tails: dict[int, Tail] = {}
        self._awaiting_logs: set[int] = set()

    def poll(self, pending: Set[int], cancelled: Set[int]) -> tuple[list[Observation], bool]:
        """Report on the pending tasks, and tell whether work is left for the next call."""
        firsts: dict[int, int] = {}
        for position in sorted(pending):
            firsts.setdefault(self._job_of[position], position)
        parent, jobs, lost = self._survey(list(firsts))
        live = {n: job for n, job in jobs.items() if job["status"] not in FINAL_STATES}
        unsettled = self._stop(firsts.keys(), live.keys(), cancelled)
        found = [self._waiting(firsts[n], job, parent) for n, job in live.items()]
        if parent and not self._has_spawned(parent):
            found += [self._waiting(firsts[n], parent, parent) for n in firsts.keys() - jobs.keys()]

        ended = sorted((jobs.keys() - live.keys()) | lost, key=self._awaiting_logs.__contains__)
        chosen = ended[:_JOBS_PER_POLL]
        # A listing has neither the log stream nor all of the reason.
        jobs |= self._describe([n for n in chosen if n in jobs and "jobQueue" not in jobs[n]])
        with ThreadPoolExecutor(8) as pool:
            collect = partial(self._collect, pending=pending, cancelled=cancelled)
            for observations in pool.map(collect, chosen, map(jobs.get, chosen)):
                found += observations
        # One that has ended is out of the queue, even if its turn to be collected has not come.
        reported = {self._job_of[observation.position] for observation in found}
        found += [
            Observation(position=firsts[n], state="running")
            for n in ended
            if n not in reported and jobs.get(n, {}).get("startedAt")
        ]
        return found, unsettled or not self._awaiting_logs.issuperset(ended[_JOBS_PER_POLL:])

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        number = self._job_of[position]
        tail = self._tail(number)
        tail.stream = tail.stream or log_stream(self._describe([number]).get(number, {}))
        tail.catch_up()
        return tail.reader.log(position, offset)

    def _survey(self, numbers: Sequence[int]) -> tuple[Json, dict[int, Json], set[int]]:
        """Return the parent, the children that Batch knows, and those that it has forgotten."""
        parent = self._aws.describe([self.job_id]).get(self.job_id)
        if parent is None:
            return {}, {}, set(numbers) if self._absences.missing(self.job_id) else set()
        self._absences.found(self.job_id)
        if len(self._batch.jobs) == 1:
            return parent, dict.fromkeys(numbers, parent), set()
        listed = self._list() if len(numbers) > _FEW_JOBS else {}
        jobs = {n: listed[n] for n in numbers if n in listed}
        # A listing can miss a child, so only DescribeJobs may say that one is gone.
        asked = [n for n in numbers if n not in jobs][:_FEW_JOBS]
        jobs |= self._describe(asked)
        for number in jobs:
            self._absences.found(number)
        absent = [n for n in asked if n not in jobs and self._has_spawned(parent)]
        return parent, jobs, {n for n in absent if self._absences.missing(n)}

    def _has_spawned(self, parent: Json) -> bool:
        # A large array takes a while to make its children, and can be PENDING before it has.
        counts = parent.get("arrayProperties", {}).get("statusSummary", {})
        made = sum(count for state, count in counts.items() if state != "SUBMITTED")
        return parent["status"] in FINAL_STATES or made >= len(self._batch.jobs)

    def _list(self) -> dict[int, Json]:
        request = {"arrayJobId": self.job_id, "maxResults": _LIST_PAGE}
        return {
            int(job["jobId"].rpartition(":")[2]): job
            for state in _STATES
            for job in self._aws.pages("list_jobs", "jobSummaryList", jobStatus=state, **request)
        }

    def _describe(self, numbers: Sequence[int]) -> dict[int, Json]:
        ids = {self._id(number): number for number in numbers}
        return {ids[key]: job for key, job in self._aws.describe(list(ids)).items() if key in ids}

    def _id(self, number: int) -> str:
        return self.job_id if len(self._batch.jobs) == 1 else f"{self.job_id}:{number}"

    def _stop(self, unrecorded: Set[int], live: Set[int], cancelled: Set[int]) -> bool:
        doomed = [self._id(number) for number in live if number in cancelled]
        if doomed and unrecorded <= cancelled:
            doomed = [self.job_id]
        now = time.monotonic()
        due = [job_id for job_id in doomed if self._terminated.get(job_id, now) <= now]
        for job_id in due[:_JOBS_PER_POLL]:
            # CancelJob would report success and leave a running job alone.
            self._aws.batch("terminate_job", jobId=job_id, reason="Cancelled by sweepd")
            self._terminated[job_id] = now + _TERMINATE_AGAIN_SECONDS
        return len(due) > _JOBS_PER_POLL

    def _waiting(self, position: int, job: Json, parent: Json) -> Observation:
        if job["status"] == "RUNNING":
            return Observation(position=position, state="running", **self._location(job))
        why = job.get("statusReason") or parent.get("statusReason")
        reason = f"{job['status']} in AWS Batch" + (f": {why}" if why else "")
        return Observation(position=position, state="queued", reason=reason, **self._location(job))

    def _location(self, job: Json) -> Json:
        container = container_of(job)
        machine = container.get("containerInstanceArn") or container.get("taskArn", "")
        return {
            "external_id": job["jobId"],
            "host": machine.rpartition("/")[2],
            "links": console_links(self._aws.region, job),
        }

    def _collect(
        self, number: int, job: Json | None, *, pending: Set[int], cancelled: Set[int]
    ) -> list[Observation]:
        # Even a job that Batch has forgotten may have left its results in S3.
        reader = self._from_s3(number) or self._from_cloudwatch(number, job or {})
        if reader is None:
            self._awaiting_logs.add(number)
            return []
        end = job_end(job, number in cancelled) if job else _LOST
        return reader.observe(pending, end, **self._location(job or {"jobId": self._id(number)}))

    def _from_s3(self, number: int) -> launcher.JobReader | None:
        reader = self._reader(number, "s3")
        if not reader.complete:
            try:
                for chunk in self._files.stream(self.job_id, number):
                    reader.feed(chunk)
            except NotFound:
                return None
        return reader

    def _from_cloudwatch(self, number: int, job: Json) -> launcher.JobReader | None:
        """Read a job's stream from CloudWatch. Return None while more may be on its way."""
        tail = self._tail(number)
        tail.stream = log_stream(job) if job.get("startedAt") else None
        try:
            caught_up = tail.catch_up()
        except Refused:
            # Without leave to read CloudWatch, Batch's own account has to do.
            return tail.reader
        if not tail.stream or tail.reader.complete:
            return tail.reader
        if caught_up and self._late_logs.missing(number):
            return tail.reader
        return None

    def _tail(self, number: int) -> Tail:
        if number not in self._tails:
            self._tails.setdefault(number, Tail(self._aws, self._reader(number, "cloudwatch")))
        return self._tails[number]

    def _reader(self, number: int, source: str) -> launcher.JobReader:
        retrieve = partial(self._files.retrieve, self.job_id)
        folder = self._folder / f"{number}-{source}"
        return launcher.JobReader(self._batch, number, folder, retrieve)
