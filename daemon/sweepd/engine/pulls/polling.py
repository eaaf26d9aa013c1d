"""Polls a forge for a repository's requests and the commands on them. This is for a worker."""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from sweepd.engine.services.clock import Clock
from sweepd.model.base.errors import NotFound, Refused
from sweepd.plugin import Forge, ForgeComment, MergeCheck, PullRequest
from sweepd.store.pull_requests import Place

MAX_COMMANDS_IN_A_COMMENT = 5
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")
_HIDDEN = re.compile(r"<!--.*?(-->|\Z)|<(pre|code|blockquote)\b.*?(</\2>|\Z)", re.S | re.I)


class Command(NamedTuple):
    verb: Literal["run", "accept", "unknown"]
    commit: str = ""


def commands_in(body: str) -> list[Command]:
    """Find a comment's commands. Each starts a line, outside quotations and code."""
    found = []
    for line in _prose(body):
        if re.match(r"/sweepd(\s|$)", line):
            match line.lower().split()[1:]:
                case ["run", *commit] if len(commit) < 2:
                    found.append(Command("run", "".join(commit).strip("`")))
                case ["accept"]:
                    found.append(Command("accept"))
                case _:
                    found.append(Command("unknown"))
    return found[:MAX_COMMANDS_IN_A_COMMENT]


def _prose(body: str) -> Iterator[str]:
    fence = ""
    for line in re.split(r"\r\n|[\r\n]", _HIDDEN.sub("<>", body)):
        marks = _FENCE.match(line)
        if not fence:
            fence = marks[1] if marks else ""
            yield line
        elif marks and marks[1].startswith(fence) and not marks[2].strip():
            fence = ""


log = logging.getLogger(__name__)

# A comment can become visible some time after the date that it bears.
OVERLAP = timedelta(minutes=1)


class Cursor(BaseModel):
    """How far the comments have been read, by the forge's clock."""

    place: Place
    since: datetime
    handled: set[int] = Field(default_factory=set)
    """The ids of the comments from `since` on whose commands have been obeyed."""


class IssuedCommand(NamedTuple):
    """A command, and who gave it."""

    number: int
    command: Command
    author: str
    time: float
    """When it was written, by this host's clock, give or take a second."""
    access_error: str
    """Why the forge would not say whether its author may approve. It then has no effect."""


@dataclass
class Snapshot:
    """What one poll found."""

    cursor: Cursor
    commands: list[IssuedCommand]
    open: dict[int, PullRequest]
    closed: dict[int, PullRequest | None]
    """A request that was deleted maps to None."""
    checks: Sequence[MergeCheck] = ()


def poll(
    forge: Forge,
    clock: Clock,
    approvers: Collection[str],
    place: Place,
    cursor: Cursor | None,
    known: Collection[int],
) -> Snapshot:
    """Read a repository's new commands and its requests."""
    # Comments come first, so that no command is newer than the head to which it is applied.
    repository = place.repository
    comments, now = forge.comments_since(repository, cursor.since if cursor else None)
    offset, whole_second = clock.time() - now.timestamp(), now.replace(microsecond=0)
    cursor = cursor or Cursor(place=place, since=whole_second)
    since = max(cursor.since, whole_second - OVERLAP)
    commanding = {c.id: c for c in comments if c.created >= cursor.since and "/sweepd" in c.body}
    new = [each for key, each in sorted(commanding.items()) if key not in cursor.handled]
    handled = {key for key, each in commanding.items() if each.created >= since}
    found = Snapshot(
        Cursor(place=place, since=since, handled=handled),
        list(_issued_commands(forge, approvers, repository, new, offset)),
        {each.number: each for each in forge.open_requests(repository)},
        {},
    )
    # Pages shift while they are read, so one that is not listed may be open still.
    for number in {*known, *(issued.number for issued in found.commands)} - found.open.keys():
        try:
            request = forge.request(repository, number)
        except NotFound:
            request = None
        if request and request.is_open:
            found.open[number] = request
        else:
            found.closed[number] = request
    if found.open:
        # A project without a queue or CI may not show them. `sweepd doctor` reports the refusal.
        with contextlib.suppress(Refused):
            found.checks = forge.merge_checks(repository, list(found.open.values()))
    return found


def _issued_commands(
    forge: Forge,
    approvers: Collection[str],
    repository: str,
    comments: list[ForgeComment],
    offset: float,
) -> Iterator[IssuedCommand]:
    may_approve: dict[int, bool] = {}
    for comment in comments:
        # Whoever may write can edit another's comment, and other programs may share the account.
        if comment.is_edited or comment.is_own or not (commands := commands_in(comment.body)):
            continue
        who, access_error = comment.author_id, ""
        try:
            if who not in may_approve:
                is_listed = comment.author.lower() in approvers
                may_approve[who] = is_listed or forge.may_write(repository, comment)
        except Refused as error:
            access_error = str(error)
        if access_error or may_approve[who]:
            written = comment.created.timestamp() + offset
            yield from (
                IssuedCommand(comment.request, c, comment.author, written, access_error)
                for c in commands
            )
        else:
            log.info("%s %d: %r may not give commands", repository, comment.request, comment.author)
