"""What the states and reasons of squeue mean for a job's items."""

import logging
from functools import cache

from sweepd.plugin import JobEnd, Outcome
from sweepd_plugins.executors.slurm.commands import Entry

log = logging.getLogger(__name__)

_ENDS: dict[str, tuple[Outcome, str]] = {
    "COMPLETED": ("succeeded", ""),
    "FAILED": ("infra_failed", "its Slurm job failed"),
    "TIMEOUT": ("timed_out", "its job reached Slurm's time limit; raise slurm.time"),
    "OUT_OF_MEMORY": ("out_of_memory", "its job ran out of memory; raise resources.memory"),
    "CANCELLED": ("infra_failed", "its job was cancelled in Slurm, by a person or by preemption"),
    "PREEMPTED": ("infra_failed", "its job was preempted"),
    "NODE_FAIL": ("infra_failed", "its node failed"),
    "BOOT_FAIL": ("infra_failed", "its node did not boot"),
    "LAUNCH_FAILED": ("infra_failed", "Slurm could not launch its job"),
    "RECONFIG_FAIL": ("infra_failed", "its node could not be set up"),
    "REVOKED": ("infra_failed", "its job went to another cluster of the federation"),
    "DEADLINE": ("failed", "its job could not end by its deadline"),
}
# Whether such a job has begun is told by its claim.
_ALIVE = """
    PENDING CONFIGURING POWER_UP_NODE EXPEDITING REQUEUED REQUEUE_FED REQUEUE_HOLD SPECIAL_EXIT
    RESV_DEL_HOLD RUNNING SUSPENDED RESIZING SIGNALING STOPPED COMPLETING STAGE_OUT UPDATE_DB
"""
_TOO_LONG = (
    "PartitionTimeLimit",
    "QOSMaxWallDurationPerJobLimit",
    "AssocMaxWallDurationPerJobLimit",
)


def end_of(entry: Entry) -> JobEnd | None:
    """None while it may yet run, or runs."""
    if entry.state in _ENDS:
        return JobEnd(*_ENDS[entry.state])
    if entry.state not in _ALIVE.split():
        _note_unknown(entry.state)
    return None


def refusal_of(entry: Entry) -> JobEnd | None:
    """For a job that Slurm took, and would keep waiting for ever."""
    if entry.state != "PENDING" or entry.reason not in _TOO_LONG:
        return None
    fix = "lower `timeout` or `items_per_job`, or set slurm.time"
    return JobEnd("rejected", f"its job asks for too much time ({entry.reason}); {fix}")


def why_queued(entry: Entry) -> str:
    reason = "" if entry.reason == "None" else f": {entry.reason}"
    return f"{entry.state.lower().replace('_', ' ')} in Slurm{reason}"


@cache
def _note_unknown(state: str) -> None:
    log.warning("Slurm's state %s is not known; such jobs are taken to be alive", state)
