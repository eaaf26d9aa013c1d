"""What each way in which a task can end means for its items."""

from sweepd.plugin import JobEnd, Outcome
from sweepd_plugins.executors.swarming.services.messages import TaskResult

UNFINISHED = ("PENDING", "RUNNING")

_ENDS: dict[str, tuple[Outcome, str]] = {
    "BOT_DIED": ("infra_failed", "the bot died or stopped answering"),
    "TIMED_OUT": ("timed_out", "Swarming stopped the task for running, or being silent, too long"),
    "EXPIRED": ("expired", "no bot took the task in time"),
    "NO_RESOURCE": (
        "expired",
        "no live bot has the task's dimensions; check swarming.dimensions, or set "
        "swarming.wait_for_capacity",
    ),
    "CANCELED": ("cancelled", "the task was cancelled before it ran"),
    "KILLED": ("cancelled", "the task was cancelled while it ran"),
}


def job_end(result: TaskResult) -> JobEnd:
    """The state comes first: after an abnormal end the exit code and flags mean little."""
    if result.state == "COMPLETED":
        return _completed(result)
    if result.state == "CLIENT_ERROR":
        return JobEnd("rejected", f"CLIENT_ERROR: {_missing(result)}")
    if result.state in _ENDS:
        outcome, reason = _ENDS[result.state]
        return JobEnd(outcome, f"{result.state}: {reason}")
    return JobEnd("malformed", f"Swarming's result has no state that sweepd knows: {result.state}")


def _completed(result: TaskResult) -> JobEnd:
    if result.internal_failure:
        return JobEnd("infra_failed", "the bot had an internal failure")
    # This is the launcher's status. The items' own exit codes are in what it printed.
    if result.exit_code or result.failure:
        reason = f"sweepd's launcher exited with {result.exit_code} on bot {result.bot_id}"
        return JobEnd("infra_failed", reason)
    return JobEnd("succeeded")


def _missing(result: TaskResult) -> str:
    missing = [f"CIPD package {each.package_name} {each.version}" for each in result.missing_cipd]
    missing += [f"CAS tree {each.digest} in {each.cas_instance}" for each in result.missing_cas]
    return f"the bot could not fetch {', '.join(missing) or 'the inputs of the task'}"
