"""Runs a sweep once for each new commit of its `[source]` branch."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import Field

from sweepd.plugin import (
    Duration,
    Firing,
    Json,
    Refused,
    Table,
    Trigger,
    TriggerContext,
    TriggerPoll,
    TriggerType,
    hookimpl,
)


class GitConfig(Table):
    interval: Duration = Field(default=60.0, gt=0)
    """The time between looks at the branch."""
    backlog: int = Field(default=10, ge=1)
    """If more commits than this are waiting, the oldest are skipped."""


class GitTrigger(Trigger):
    def __init__(self, config: GitConfig, context: TriggerContext) -> None:
        if context.new_commits is None:
            raise Refused("a git trigger needs a branch to follow; add [source] to the sweep")
        self._config = config
        self._new_commits = context.new_commits

    def poll(self, state: Json | None, now: datetime) -> TriggerPoll:
        last = state["commit"] if state else None
        waiting = self._new_commits(last, self._config.backlog)
        again_at = now if len(waiting) > 1 else now + timedelta(seconds=self._config.interval)
        if not waiting:
            return TriggerPoll(state={"commit": last}, again_at=again_at)
        firing = Firing(f"new commit {waiting[0][:12]}", build=waiting[0])
        return TriggerPoll(state={"commit": waiting[0]}, again_at=again_at, firing=firing)


@hookimpl
def register_triggers() -> Iterable[TriggerType]:
    return [TriggerType(name="git", config=GitConfig, create=GitTrigger, needs_source=True)]
