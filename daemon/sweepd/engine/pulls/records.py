"""What is stored of a request, and of what its forge has yet to be told."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from sweepd.model.history.series import Slowdown
from sweepd.plugin import CommitStatus, PullRequest

State: TypeAlias = Literal["pending", "running", "success", "failure", "error", "cancelled"]
Stage: TypeAlias = Literal["ignored", "held", "screening", "queued", "running", "ended", "merged"]


class Outcome(BaseModel):
    """How the measuring of one head ended."""

    head: str
    state: State
    summary: str
    """For the status."""
    report: str = ""
    """For the comment, in Markdown."""
    run: int | None = None
    slowdown: Slowdown | None = None
    """Set if the verdict is `worse`."""
    is_accepted: bool = False
    time: float = 0


class Followed(BaseModel):
    request: PullRequest
    stage: Stage
    """`held` awaits an approver, and `screening` a look at its paths. A `merged` one is kept
    until the history knows of what was accepted."""
    queued_at: float = 0
    tries: int = 0
    run: int | None = None
    """The latest, of whichever head."""
    base: str = ""
    """The merge base of that run."""
    asked_for: str = ""
    """The commit that an approver last asked for."""
    outcome: Outcome | None = None
    """The latest, of whichever head."""
    accepted: Slowdown | None = None
    accepted_by: str = ""
    note: str = ""
    """The answer to a command that had no effect."""
    has_comment: bool = False

    @property
    def is_pending(self) -> bool:
        return self.stage in ("held", "screening", "queued", "running")


class StatusPost(BaseModel):
    request: PullRequest
    status: CommitStatus


class CommentPost(BaseModel):
    to: int | str
    """A request's number, or a commit that it brought."""
    marker: str
    """The hidden first line by which the comment is found again."""
    body: str
