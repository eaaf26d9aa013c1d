"""What Batch's account of a finished job means. Its texts are no contract, so this is lenient."""

import re

from sweepd.plugin import JobEnd, Json, Outcome
from sweepd_plugins.executors.aws_batch.containers import container_of

FINAL_STATES = ("SUCCEEDED", "FAILED")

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
