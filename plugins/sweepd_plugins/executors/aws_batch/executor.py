"""The AWS Batch executor submits each batch at most once, as an array job or a plain job."""

import math
import re
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Sequence, Set
from pathlib import Path

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Json,
    Limits,
    ObjectStore,
    Observation,
    Pins,
    Refused,
    Shape,
    TryLater,
    launcher,
)
from sweepd.plugin._internal import check_secret_names, create_durably
from sweepd_plugins.executors.aws_batch import BatchConfig, definitions
from sweepd_plugins.executors.aws_batch.api import Aws, NotDone
from sweepd_plugins.executors.aws_batch.array import FINAL_STATES, Array
from sweepd_plugins.executors.aws_batch.definitions import Definitions
from sweepd_plugins.executors.aws_batch.files import BatchFiles


class Submission:
    """One batch's calls to SubmitJob, which has no idempotency token.

    A note goes to disk before each call, and is withdrawn only if the call did nothing.
    """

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
        """Return every job of this name, oldest first."""
        found = self._aws.pages(
            "list_jobs",
            "jobSummaryList",
            jobQueue=self._queue,
            filters=[{"name": "JOB_NAME", "values": [self._name]}],
        )
        parents = (job for job in found if ":" not in job["jobId"])
        return sorted(parents, key=lambda job: (job.get("createdAt", 0), job["jobId"]))

    def stop_all_but(self, job_id: str | None) -> list[str]:
        """Terminate the batch's other live jobs, and return their ids."""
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
        create_durably(note)
        return note


MAX_ARRAY_SIZE = 10_000
# Batch takes 50 tags, and ECS counts those that Batch adds by itself.
_MAX_TAGS = 40
_TAG_CHARACTERS = r"\w .:/=+@-"


class BatchExecutor(Executor):
    def __init__(self, config: BatchConfig, context: ExecutorContext) -> None:
        self._config, self._context = config, context
        self._fargate = config.platform == "fargate"
        self.poll_interval = config.poll_interval
        self._aws = Aws(config)
        self._definitions = Definitions(self._aws, config)
        self._arrays: dict[str, Array] = {}

    def check(self, shape: Shape) -> Limits:
        self._store()
        check_secret_names(shape.secrets, self._config.secrets, self._context.name)
        definitions.resource_requirements(shape, self._fargate)
        _check_tags(shape.settings.tags)
        if not shape.settings.job_definition:
            self._check_definition(shape)
        config, definition = self._config, shape.settings.job_definition
        return Limits(
            max_jobs=MAX_ARRAY_SIZE,
            max_bytes=32 * 2**20,
            isolates=self._fargate,
            fingerprint=f"{config.region} {config.queue} {config.platform}",
            pin_key=f"{shape.image} {definition}",
            offers=launcher.OFFERS,
        )

    def _check_definition(self, shape: Shape) -> None:
        if not shape.image:
            raise Refused("image: AWS Batch needs one; add it, or aws-batch.job_definition")
        for variable in shape.secrets:
            if variable.startswith("AWS_BATCH"):
                raise Refused(f"secrets.{variable}: AWS Batch keeps such names; choose another")
        table = f"[executors.{self._context.name}] in the config"
        if not self._config.job_role:
            raise Refused(f"jobs need a role to reach S3; add `job_role` to {table}")
        platform = self._config.platform
        if (platform != "ec2" or shape.secrets) and not self._config.execution_role:
            needer = "secrets need" if platform == "ec2" else f"platform {platform!r} needs"
            raise Refused(f"{needer} an execution role; add `execution_role` to {table}")

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        return self._definitions.pin(shape)

    def prepare(self, batch: Batch) -> Handle:
        return {"version": 1, "queue": self._config.queue}

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        if "job_id" in handle:
            return handle
        submission = self._submission(batch, handle)
        try:
            if adopted := self._adopt(submission, handle):
                return adopted
        except Refused as error:
            if submission.times_sent:
                raise TryLater(f"cannot tell whether the job was submitted: {error}") from None
            raise
        job_id = submission.send(self._request(batch))
        return {**handle, "job_id": job_id, "twins": submission.times_sent > 1}

    def _adopt(self, submission: Submission, handle: Handle) -> Handle | None:
        """Adopt the job of an earlier call. Return None once it is sure that there is none."""
        if found := submission.find():
            twins = len(found) > 1 or submission.times_sent > 1
            return {**handle, "job_id": found[0]["jobId"], "twins": twins}
        if submission.may_yet_appear(self._config.lost_after):
            raise TryLater("AWS Batch did not answer a submission; waiting for the job to show")
        return None

    def _request(self, batch: Batch) -> Json:
        shape, size = batch.shape, len(batch.jobs)
        definition = self._definitions.find_or_register(shape, batch.pins)
        overrides = self._files(batch).publish()
        if shape.settings.job_definition and (
            sizes := definitions.resource_overrides(shape, self._fargate)
        ):
            overrides["resourceRequirements"] = sizes
        deadline = launcher.job_deadline(shape, max(map(len, batch.jobs)))
        sweep = re.sub(f"[^{_TAG_CHARACTERS}]", "_", shape.sweep)[:256]
        request = {
            "jobDefinition": definition["jobDefinitionArn"],
            **definitions.container_overrides(definition, overrides),
            "arrayProperties": size > 1 and {"size": size},
            "retryStrategy": {"attempts": 1},
            "timeout": deadline and {"attemptDurationSeconds": min(math.ceil(deadline), 2**31 - 1)},
            "shareIdentifier": self._config.share_identifier,
            "tags": {**shape.settings.tags, "sweepd:sweep": sweep, "sweepd:run": str(batch.run)},
            "propagateTags": True,
        }
        request = {key: value for key, value in request.items() if value}
        if self._config.share_identifier and "schedulingPriority" not in definition:
            request["schedulingPriorityOverride"] = 0  # a fair-share queue takes no job without one
        return request

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        submission = self._submission(batch, handle)
        try:
            if "job_id" not in handle:
                if not (adopted := self._adopt(submission, handle)):
                    return [Observation(position=at, state="skipped") for at in pending], handle
                handle = adopted
            if handle["twins"]:
                submission.stop_all_but(handle["job_id"])
            found, more = self._array(batch, handle).poll(pending, _cancelled_jobs(handle))
        except Refused as error:
            # Being unable to ask says nothing about the jobs.
            raise TryLater(str(error)) from None
        if more:
            self._context.wake(batch.name)
        return found, handle

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        if "job_id" in handle:
            yield from self._array(batch, handle).log(position, offset)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        # The next poll terminates, once the intent is stored and it has seen what still lives.
        bits = sum(1 << number for number in _cancelled_jobs(handle).union(jobs))
        self._context.wake(batch.name)
        return {**handle, "cancelled": f"{bits:x}"}

    def release(self, batch: Batch, handle: Handle) -> None:
        submission = self._submission(batch, handle)
        if submission.times_sent or "job_id" in handle:
            # The batch's own job is among them if it was given up as lost and has come back.
            live = submission.stop_all_but(None)
            if set(live) - {handle.get("job_id")}:
                raise TryLater("a twin of the job is still being terminated")
        self._files(batch).delete()
        self._arrays.pop(batch.name, None)
        shutil.rmtree(self._folder(batch), ignore_errors=True)

    def _store(self) -> ObjectStore:
        if not isinstance(self._context.storage, ObjectStore):
            raise Refused(
                f"executor {self._context.name!r} passes files to AWS Batch through S3; "
                'add [storage] with type = "s3" and a bucket to the config'
            )
        return self._context.storage

    def _folder(self, batch: Batch) -> Path:
        return self._context.scratch / batch.name

    def _files(self, batch: Batch) -> BatchFiles:
        return BatchFiles(self._store(), batch, self._folder(batch))

    def _submission(self, batch: Batch, handle: Handle) -> Submission:
        return Submission(self._aws, handle["queue"], batch.name, self._folder(batch))

    def _array(self, batch: Batch, handle: Handle) -> Array:
        array, job_id = self._arrays.get(batch.name), handle["job_id"]
        if array is None or array.job_id != job_id:
            folder, patience = self._folder(batch) / job_id, self._config.lost_after
            array = Array(self._aws, batch, job_id, self._files(batch), folder, patience)
            self._arrays[batch.name] = array
        return array


def _cancelled_jobs(handle: Handle) -> set[int]:
    """Read the cancelled jobs from the bits of a hex number, which keeps the handle small."""
    bits = f"{int(handle.get('cancelled', '0'), 16):b}"
    return {number for number, bit in enumerate(reversed(bits)) if bit == "1"}


def _check_tags(tags: dict[str, str]) -> None:
    if len(tags) > _MAX_TAGS or sum(map(len, [*tags, *tags.values()])) > 4000:
        raise Refused(f"aws-batch.tags: give at most {_MAX_TAGS}, of 4000 characters in all")
    legal = f"[{_TAG_CHARACTERS}]"
    for key, value in tags.items():
        fits = re.fullmatch(rf"{legal}{{1,128}}\n{legal}{{0,256}}", f"{key}\n{value}")
        if not fits or key.lower().startswith("aws:"):
            raise Refused(
                f"aws-batch.tags.{key}: use letters, digits, spaces and _.:/=+@- only, at most 128 "
                "in a key and 256 in a value, and no key that starts with aws:"
            )
