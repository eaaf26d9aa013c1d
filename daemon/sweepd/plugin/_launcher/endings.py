"""What becomes of the tasks of a job that is over, and when to give a job up."""

import time
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass

from sweepd.model.base.values import Outcome
from sweepd.plugin._executor import Observation
from sweepd.plugin._work import Shape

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
    """Finished tasks stand, the running one is charged, and the rest are skipped.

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
    """Seconds that the launcher needs after TERM to end the item, run `after` and report."""
    after = (min(shape.timeout or 60, 60) + shape.grace) if shape.after else 0
    return (shape.grace + after) * (2 if shape.duet else 1) + _REPORT_SECONDS


def job_deadline(shape: Shape, tasks: int) -> float | None:
    """Seconds that no healthy job outlasts, as a backstop. None if the sweep has no timeout."""
    if shape.timeout is None:
        return None
    around = shape.warmup + (shape.before is not None) + (shape.after is not None)
    steps = sum(stretch + around for stretch in shape.executions().values())
    return tasks * (steps * (shape.timeout + 2 * shape.grace) + _TRANSFER_SECONDS)


class Absences:
    """Tells "gone" from "not visible yet". A new process starts to count again, which is safe."""

    def __init__(self, grace_seconds: float, polls: int = 3) -> None:
        self._grace, self._polls = grace_seconds, polls
        self._missed: dict[Hashable, tuple[float, int]] = {}

    def missing(self, key: Hashable) -> bool:
        """Note that a good answer lacked `key`. True once that has lasted long enough."""
        since, count = self._missed.get(key, (time.monotonic(), 0))
        self._missed[key] = since, count + 1
        return count + 1 >= self._polls and time.monotonic() - since >= self._grace

    def found(self, key: Hashable) -> None:
        self._missed.pop(key, None)
