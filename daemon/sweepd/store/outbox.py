"""The messages that are yet to be delivered: reports for reporters, and posts for forges."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter

from sweepd.plugin import CommitStatus, Gauge, PullRequest, Report
from sweepd.store.database import Database, to_json

RecipientKind: TypeAlias = Literal["reporter", "forge"]


class Recipient(NamedTuple):
    kind: RecipientKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class StatusPost(BaseModel):
    sweep: str
    repository: str
    request: PullRequest
    status: CommitStatus


class CommentPost(BaseModel):
    sweep: str
    repository: str
    to: int | str
    """A request's number, or a commit that it brought."""
    marker: str
    """The hidden first line by which the comment is found again."""
    body: str


Post: TypeAlias = StatusPost | CommentPost
_POST: TypeAdapter[Post] = TypeAdapter(Post)


class Message(NamedTuple):
    sequence: int
    content: Report | Post


def add(db: Database, reporters: Iterable[str], report: Report) -> None:
    plain = {"time": report.time.isoformat(), "gauges": [vars(gauge) for gauge in report.gauges]}
    text = to_json(vars(report) | plain)
    sql = "INSERT INTO outbox (kind, recipient, json) VALUES ('reporter', ?, ?)"
    db.many(sql, [(reporter, text) for reporter in reporters])


def add_post(db: Database, forge: str, post: Post) -> None:
    """Store a post in place of any that waits for the same status or comment."""
    if isinstance(post, StatusPost):
        subject, is_urgent = post.request.head, post.status.state in ("pending", "running")
    else:
        subject, is_urgent = f"{post.to} {post.marker}", False
    db.execute(
        "INSERT OR REPLACE INTO outbox (kind, recipient, topic, is_urgent, json) "
        "VALUES ('forge', ?, ?, ?, ?)",
        (forge, f"{post.repository} {post.sweep} {subject}", is_urgent, post.model_dump_json()),
    )


def next_message(db: Database, to: Recipient, skipped: Collection[int]) -> Message | None:
    """Return a recipient's newest urgent message, or else its oldest."""
    row = db.one(
        "SELECT sequence, json FROM outbox WHERE kind = ? AND recipient = ? "
        "AND sequence NOT IN (SELECT value FROM json_each(?)) "
        "ORDER BY CASE WHEN is_urgent THEN -sequence ELSE sequence END LIMIT 1",
        (*to, to_json(list(skipped))),
    )
    if row is None:
        return None
    read = _POST.validate_json if to.kind == "forge" else _report
    return Message(row["sequence"], read(row["json"]))


def _report(text: str) -> Report:
    fields = json.loads(text)
    fields["time"] = datetime.fromisoformat(fields["time"])
    fields["gauges"] = [Gauge(**gauge) for gauge in fields["gauges"]]
    return Report(**fields)


def is_waiting(db: Database, sequence: int) -> bool:
    return db.one("SELECT 1 FROM outbox WHERE sequence = ?", (sequence,)) is not None


def remove(db: Database, sequence: int) -> None:
    db.execute("DELETE FROM outbox WHERE sequence = ?", (sequence,))


def remove_all(db: Database, to: Recipient) -> None:
    db.execute("DELETE FROM outbox WHERE kind = ? AND recipient = ?", to)


def pending(db: Database, kind: RecipientKind = "reporter") -> dict[str, int]:
    """Count the messages that wait for each recipient of one kind."""
    sql = "SELECT recipient, count(*) FROM outbox WHERE kind = ? GROUP BY 1"
    return {row[0]: row[1] for row in db.all(sql, (kind,))}
