"""On a worker: one look at a repository's requests, and at the commands on them."""

import logging
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import BaseModel, Field

from sweepd.engine.pulls.commands import Command, commands_in
from sweepd.model.base.errors import NotFound, Refused
from sweepd.plugin import Forge, ForgeComment, PullRequest
from sweepd.store.pull_requests import Place

log = logging.getLogger(__name__)

# A comment can become visible some time after the date that it bears.
OVERLAP = timedelta(minutes=1)


class Cursor(BaseModel):
    """How far the comments have been read, by the forge's clock."""

    place: Place
    since: datetime
    handled: set[int] = Field(default_factory=set)
    """The commands from `since` on."""


class Order(NamedTuple):
    """A command, and who gave it."""

    number: int
    command: Command
    author: str
    time: float
    """By this host's clock, give or take a second."""
    doubt: str
    """Why the forge would not say whether its author may approve. It then has no effect."""


@dataclass
class Look:
    cursor: Cursor
    orders: list[Order]
    open: dict[int, PullRequest]
    closed: dict[int, PullRequest | None]
    """None for one that was deleted."""


def look(
    forge: Forge,
    approvers: Collection[str],
    place: Place,
    cursor: Cursor | None,
    known: Collection[int],
) -> Look:
    """Comments are read first, so that no command is newer than the head that it is held to."""
    repository = place.repository
    comments, now = forge.comments_since(repository, cursor.since if cursor else None)
    offset, whole_second = time.time() - now.timestamp(), now.replace(microsecond=0)
    cursor = cursor or Cursor(place=place, since=whole_second)
    since = max(cursor.since, whole_second - OVERLAP)
    commanding = {c.id: c for c in comments if c.created >= cursor.since and "/sweepd" in c.body}
    new = [each for key, each in sorted(commanding.items()) if key not in cursor.handled]
    handled = {key for key, each in commanding.items() if each.created >= since}
    found = Look(
        Cursor(place=place, since=since, handled=handled),
        list(_orders(forge, approvers, repository, new, offset)),
        {each.number: each for each in forge.open_requests(repository)},
        {},
    )
    # Pages shift while they are read, so one that is not listed may be open still.
    for number in {*known, *(order.number for order in found.orders)} - found.open.keys():
        try:
            request = forge.request(repository, number)
        except NotFound:
            request = None
        if request and request.is_open:
            found.open[number] = request
        else:
            found.closed[number] = request
    return found


def _orders(
    forge: Forge,
    approvers: Collection[str],
    repository: str,
    comments: list[ForgeComment],
    offset: float,
) -> Iterator[Order]:
    may_approve: dict[int, bool] = {}
    for comment in comments:
        # Whoever may write can edit another's comment, and other programs may share the account.
        if comment.is_edited or comment.is_own or not (commands := commands_in(comment.body)):
            continue
        who, doubt = comment.author_id, ""
        try:
            if who not in may_approve:
                is_listed = comment.author.lower() in approvers
                may_approve[who] = is_listed or forge.may_write(repository, comment)
        except Refused as error:
            doubt = str(error)
        if doubt or may_approve[who]:
            written = comment.created.timestamp() + offset
            yield from (Order(comment.request, c, comment.author, written, doubt) for c in commands)
        else:
            log.info("%s %d: %r may not give commands", repository, comment.request, comment.author)
