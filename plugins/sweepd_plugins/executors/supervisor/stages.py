"""The order of a task's stages."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WAIT = "wait"
"""One side of a duet stays here until its slot gives the cue."""
RESET = "reset"
"""Ends what the stages so far left running, and empties the task's folders."""


def stages_of(spec: dict[str, Any], task: dict[str, Any]) -> list[str]:
    """An extra execution has a `before` and an `after` of its own.

    Otherwise it would use up what `before` made ready for the command, such as a cold cache.
    """
    opening = ["before"] * bool(spec["before"]) + ["warm-up"] * spec["warmup"]
    closing = ["after"] * bool(spec["after"])
    *extra_names, _ = task["executions"]
    extras = [stage for name in extra_names for stage in (*opening, name, *closing, RESET)]
    wait = [WAIT] * spec["duet"]
    return [*wait, *extras, *opening, *wait, "command", *wait, *closing]
