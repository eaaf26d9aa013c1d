"""A forge hosts pull requests. Its plugin translates, and the engine decides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sweepd.model.base.tables import Table


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    head: str
    """The full id of its latest commit."""
    ref: str
    """Where git finds that commit in the base repository."""
    base_branch: str
    is_fork: bool
    """True unless the head is known to be a branch of the base repository."""
    author: str = ""
    head_branch: str = ""
    is_open: bool = True
    is_draft: bool = False
    labels: tuple[str, ...] = ()
    merged_as: str | None = None
    """Once it is merged: the last commit that this put on the base branch."""

    def __post_init__(self) -> None:
        # It is given to git, where anything else could be read as a branch or an option.
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", self.head):
            raise ValueError(f"the head of request {self.number} is not a full commit id")


@dataclass(frozen=True, kw_only=True)
class ForgeComment:
    """A comment in a request's conversation."""

    id: int
    request: int
    author: str
    """The name of the account, as `approvers` has it."""
    author_id: int
    body: str
    created: datetime
    is_edited: bool
    is_own: bool
    """The account that the daemon uses wrote it."""


@dataclass(frozen=True, kw_only=True)
class CommitStatus:
    context: str
    """A later status with the same context replaces this one."""
    state: Literal["pending", "running", "success", "failure", "error", "cancelled"]
    """`running` is a kind of `pending`. `error`: there is no verdict."""
    description: str
    """At most 140 characters."""
    url: str | None = None


@dataclass(frozen=True, kw_only=True)
class MergeCheck:
    """A pipeline or a merge queue's entry, which the forge looks at before it merges.

    It begins without the statuses that were set before it, so the engine sets them again.
    """

    id: str
    requests: tuple[int, ...]
    """The numbers of all the requests that may be merged if it passes."""
    commit: str | None = None
    """The commit that needs a status of its own. Without one, each head's status is repeated."""


class Forge(ABC):
    """One account on one server. `repository` is a path such as `team/engine`.

    Calls come from several threads. Put a timeout on each. Raise `TryLater` for an outage, a rate
    limit or a bad token, `NotFound` for what does not exist, and `Refused` for what the account
    may not do. No error may hold a token. Constructing a forge must touch nothing.
    """

    @abstractmethod
    def open_requests(self, repository: str) -> Sequence[PullRequest]:
        """Return all open requests.

        One that is left out is looked up before it counts as closed.
        """

    @abstractmethod
    def request(self, repository: str, number: int) -> PullRequest:
        """Return one request, whether it is open or not."""

    @abstractmethod
    def request_that_merged(self, repository: str, commit: str) -> int | None:
        """Return the number of the request that brought this commit to its branch."""

    @abstractmethod
    def comments_since(
        self, repository: str, since: datetime | None
    ) -> tuple[Sequence[ForgeComment], datetime]:
        """Return the comments on any request from `since` on, and the forge's time as it looked.

        Older ones may be among them. For None, only the time is wanted.
        """

    @abstractmethod
    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        """Return all that people and programs wrote on one request, oldest first."""

    @abstractmethod
    def post_comment(self, repository: str, number: int, body: str) -> int:
        """Post a comment and return its id. Do not retry a timeout: the engine searches first."""

    @abstractmethod
    def edit_comment(self, repository: str, number: int, comment: int, body: str) -> None:
        """Replace a comment's body, or raise `NotFound` if the comment was deleted."""

    @abstractmethod
    def set_status(self, repository: str, request: PullRequest, status: CommitStatus) -> None:
        """Set a status on `request.head`, even if that is outdated. The call may be repeated."""

    @abstractmethod
    def may_write(self, repository: str, comment: ForgeComment) -> bool:
        """Tell whether the comment's author may push to the repository now."""

    def merge_checks(
        self, repository: str, requests: Sequence[PullRequest]
    ) -> Sequence[MergeCheck]:
        """Return the latest checks of these open requests.

        One with a `commit` must hold no other heads than those given. `set_status` is then called
        with that commit as the request's `head`. Raise `Refused` if the account cannot list them.
        """
        return ()

    def missing_protections(
        self, repository: str, branch: str | None, context: str
    ) -> Sequence[str]:
        """Say what to change so that no request merges unless the status `context` has passed.

        `branch` is the requests' base, or None for the default one. Only `sweepd doctor` asks.
        """
        return [f"this forge cannot show its settings, so make sure that they require {context}"]

    def git_authorization(self, repository: str, url: str) -> str | None:
        """Return an `Authorization` header for git, if `url` is that repository on this server."""
        return None

    def secret_values(self) -> Sequence[bytes]:
        """Return the tokens and keys to mask in comments and to keep from a request's code."""
        return ()


@dataclass(frozen=True, kw_only=True)
class ForgeType:
    name: str
    config: type[Table]
    """The keys of `[forges.NAME]` in the config, less `type` and `approvers`."""
    create: Callable[[Any], Forge]
    """Takes a `config` instance. Import a heavy library no sooner than here."""
