"""A forge in memory, on the simulated clock. It outlives engines, and passes the forge contract."""

from datetime import UTC, datetime

from sweepd.plugin import (
    Forge,
    ForgeComment,
    NotFound,
    PullRequest,
    Refused,
    TryLater,
)
from tests.support.forges.stand_in import TOKEN, USERS, Hosted


class MemorySite(Hosted):
    """The side that people use. Its commits are real, since the engine reads them with git."""

    def __init__(self, folder, clock):
        super().__init__(folder, clock.time)
        self.clone_url = f"https://forge.invalid/{self.repository}.git"
        self.intercept = lambda name, call: call()
        """Stands between the engine and each call, as that of the scripted backend does."""
        self.checks = []
        self.locked = set()
        """The numbers of the requests that take no comments."""


class MemoryForge(Forge):
    """The side that the engine uses."""

    def __init__(self, site):
        self._site = site

    def _call(self, name, repository, action):
        def call():
            if self._site.token_file.read_text() != TOKEN:
                raise TryLater("the forge refused the token, which may have been revoked")
            if repository != self._site.repository:
                raise NotFound(f"the forge has no repository {repository}")
            return action()

        return self._site.intercept(name, call)

    def _request(self, number):
        if (stored := self._site.requests.get(number)) is None:
            raise NotFound(f"the forge has no request {number}")
        return PullRequest(
            number=number,
            head=stored.head,
            ref=self._site.ref.format(number),
            base_branch=stored.base,
            is_fork=stored.is_fork,
            author=stored.author,
            head_branch=stored.branch,
            is_open=stored.is_open,
            is_draft=stored.is_draft,
            labels=tuple(stored.labels),
            merged_as=stored.merged_as,
        )

    def _requests(self):
        return [self._request(number) for number in self._site.requests]

    def _comments(self):
        return [
            ForgeComment(
                id=note.id,
                request=note.number,
                author=note.author,
                author_id=USERS[note.author],
                body=note.body,
                created=_whole_second(note.created),
                is_edited=note.updated != note.created,
                is_own=note.author == "bot",
            )
            for note in self._site.notes.values()
        ]

    def open_requests(self, repository):
        def action():
            return [each for each in self._requests() if each.is_open]

        return self._call("open_requests", repository, action)

    def request(self, repository, number):
        return self._call("request", repository, lambda: self._request(number))

    def request_that_merged(self, repository, commit):
        def action():
            return next((r.number for r in self._requests() if r.merged_as == commit), None)

        return self._call("request_that_merged", repository, action)

    def comments_since(self, repository, since):
        def action():
            new = [each for each in self._comments() if since and each.created >= since]
            return new, _whole_second(self._site.now())

        return self._call("comments_since", repository, action)

    def comments(self, repository, number):
        def action():
            self._request(number)
            return [each for each in self._comments() if each.request == number]

        return self._call("comments", repository, action)

    def post_comment(self, repository, number, body):
        def action():
            if self._request(number).number in self._site.locked:
                raise Refused("403 Forbidden: the request is locked")
            return self._site.comment(number, "bot", body)

        return self._call("post_comment", repository, action)

    def edit_comment(self, repository, number, comment, body):
        def action():
            note = self._site.notes.get(comment)
            if note is None or note.number != number:
                raise NotFound(f"request {number} has no comment {comment}")
            if note.author != "bot":
                raise Refused("403 Forbidden: the comment is another's")
            note.body, note.updated = body, self._site.now()

        self._call("edit_comment", repository, action)

    def set_status(self, repository, request, status):
        assert len(status.description) <= 140
        posted = {"sha": request.head, **vars(status)}
        self._call("set_status", repository, lambda: self._site.statuses.append(posted))

    def merge_checks(self, repository, requests):
        return list(self._site.checks)

    def may_write(self, repository, comment):
        return self._call("may_write", repository, lambda: comment.author != "stranger")

    def secret_values(self):
        return [self._site.token_file.read_bytes().strip()]


def _whole_second(seconds):
    return datetime.fromtimestamp(int(seconds), UTC)
