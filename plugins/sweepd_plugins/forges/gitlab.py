"""GitLab, whose merge requests are pull requests by another name."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

from sweepd.plugin import CommitStatus, Forge, ForgeComment, Json, NotFound, PullRequest, Refused
from sweepd_plugins.forges import GitLabConfig
from sweepd_plugins.forges.rest import Forbidden, Rest, TokenAccount, basic, is_clone_url

PAGE_SIZE = 100
DEVELOPER = 30
_STATES = {"failure": "failed", "error": "failed", "cancelled": "canceled"}
# A note moves its request's `updated_at`, unless that has moved within the last minute.
_UPDATE_LAG = timedelta(seconds=90)


class _Activity(NamedTuple):
    """A request's activity, which differs once it has a new note."""

    number: int
    updated: str
    notes: int


class GitLab(Forge):
    def __init__(self, config: GitLabConfig) -> None:
        self._site = config.url
        self._rest = Rest(f"{config.url}/api/v4", {"Accept": "application/json"})
        self._account = TokenAccount(self._rest, config.token)
        self._notes: dict[str, dict[_Activity, Sequence[ForgeComment]]] = {}

    def _get(self, repository: str, path: str) -> Any:
        return self._rest.get(_under(repository, path), self._account.headers(repository))

    def _write(self, method: str, project: str, path: str, body: Json) -> Any:
        return self._rest.write(method, _under(project, path), self._account.headers(project), body)

    def open_requests(self, repository: str) -> Sequence[PullRequest]:
        path, headers = _under(repository, "merge_requests"), self._account.headers(repository)
        return list(self._rest.each(path, headers, _request, state="opened", per_page=PAGE_SIZE))

    def request(self, repository: str, number: int) -> PullRequest:
        if request := _request(self._get(repository, f"merge_requests/{number}")):
            return request
        raise NotFound(f"request {number} of {repository} has no commit")

    def request_that_merged(self, repository: str, commit: str) -> int | None:
        with contextlib.suppress(NotFound):
            found = self._get(repository, f"repository/commits/{commit}/merge_requests")
            return next((int(each["iid"]) for each in found if each["state"] == "merged"), None)
        return None

    def comments_since(
        self, repository: str, since: datetime | None
    ) -> tuple[Sequence[ForgeComment], datetime]:
        # GitLab lists notes only by request, so it is asked which requests have stirred.
        self._account.user_id(repository)  # whose answer shows the forge's clock
        now = self._rest.now()
        if since is None:
            return [], now
        stirred = self._rest.each(
            _under(repository, "merge_requests"),
            self._account.headers(repository),
            lambda each: _Activity(each["iid"], each["updated_at"], each["user_notes_count"]),
            updated_after=f"{(since - _UPDATE_LAG).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            per_page=PAGE_SIZE,
        )
        known = self._notes.get(repository, {})
        notes = self._notes[repository] = {
            each: known[each] if each in known else self.comments(repository, each.number)
            for each in list(stirred)
            if each.notes
        }
        return [note for each in notes.values() for note in each if note.created >= since], now

    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        own_id = self._account.user_id(repository)
        notes = self._rest.each(
            _under(repository, f"merge_requests/{number}/notes"),
            self._account.headers(repository),
            lambda note: _comment(note, number, own_id),
            sort="asc",
            per_page=PAGE_SIZE,
        )
        return list(notes)

    def post_comment(self, repository: str, number: int, body: str) -> int:
        path = f"merge_requests/{number}/notes"
        return int(self._write("POST", repository, path, {"body": body})["id"])

    def edit_comment(self, repository: str, number: int, comment: int, body: str) -> None:
        self._write("PUT", repository, f"merge_requests/{number}/notes/{comment}", {"body": body})

    def set_status(self, repository: str, request: PullRequest, status: CommitStatus) -> None:
        # A request shows the statuses of its source project, where the account is seldom a member.
        if request.is_fork:
            with contextlib.suppress(Forbidden, NotFound):
                found = self._get(repository, f"merge_requests/{request.number}")
                if source := found["source_project_id"]:
                    return self._post_status(str(source), request.head, request.head_branch, status)
        # A fork may call its branch `main`, and must not add a pipeline to the project's own.
        ref = request.ref if request.is_fork else request.head_branch
        return self._post_status(repository, request.head, ref, status)

    def _post_status(self, project: str, commit: str, ref: str, status: CommitStatus) -> None:
        body = {
            "state": _STATES.get(status.state, status.state),
            "name": status.context,
            "description": status.description,
            "ref": ref,
        }
        link = {"target_url": status.url} if status.url else {}
        try:
            self._write("POST", project, f"statuses/{commit}", body | link)
        except Refused as error:
            if "Cannot transition status" not in str(error):  # or it is in that state already
                raise

    def may_write(self, repository: str, comment: ForgeComment) -> bool:
        try:
            member = self._get(repository, f"members/all/{comment.author_id}")
        except NotFound:
            return False
        return bool(int(member["access_level"]) >= DEVELOPER and member["state"] == "active")

    def git_authorization(self, repository: str, url: str) -> str | None:
        if not is_clone_url(url, self._site, repository):
            return None
        return basic("oauth2", self._account.token(repository))

    def secret_values(self) -> Sequence[bytes]:
        return self._account.secret_values()


def _under(project: str, path: str) -> str:
    return f"/projects/{quote(project, '')}/{path}"


def _request(found: Json) -> PullRequest | None:
    if not found["sha"]:  # GitLab has yet to prepare it
        return None
    # A fast-forward makes no commit of its own.
    merged_as = found["merge_commit_sha"] or found["squash_commit_sha"] or found["sha"]
    return PullRequest(
        number=found["iid"],
        head=found["sha"],
        ref=f"refs/merge-requests/{found['iid']}/head",
        base_branch=found["target_branch"],
        is_fork=found["source_project_id"] != found["target_project_id"],
        author=(found["author"] or {}).get("username", ""),
        head_branch=found["source_branch"],
        is_open=found["state"] in ("opened", "locked"),  # locked: while it is being merged
        is_draft=bool(found.get("draft")),
        labels=tuple(found["labels"]),
        merged_as=merged_as if found["state"] == "merged" else None,
    )


def _comment(note: Json, number: int, own_id: int) -> ForgeComment | None:
    if note["system"]:
        return None
    created, updated = (datetime.fromisoformat(note[key]) for key in ("created_at", "updated_at"))
    return ForgeComment(
        id=note["id"],
        request=number,
        author=note["author"]["username"],
        author_id=note["author"]["id"],
        body=note["body"] or "",
        created=created,
        # Saving a new note can itself move `updated_at` by some milliseconds.
        is_edited=updated - created >= timedelta(seconds=1),
        is_own=note["author"]["id"] == own_id,
    )
