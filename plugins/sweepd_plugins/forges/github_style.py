"""The part of GitHub's API that Gitea has copied."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from sweepd.plugin import CommitStatus, Forge, ForgeComment, Json, NotFound, PullRequest
from sweepd_plugins.forges.account import TokenAccount, basic, is_clone_url
from sweepd_plugins.forges.rest import Rest

_STATES = {"running": "pending", "cancelled": "error"}


class GitHubStyleForge(Forge):
    page_size: Mapping[str, int]

    def __init__(self, site: str, rest: Rest, account: TokenAccount) -> None:
        self._site, self._rest, self._account = site, rest, account

    def _get(self, repository: str, path: str) -> Any:
        return self._rest.get(f"/repos/{repository}/{path}", self._account.headers(repository))

    def _write(self, method: str, repository: str, path: str, body: Json) -> Any:
        headers = self._account.headers(repository)
        return self._rest.write(method, f"/repos/{repository}/{path}", headers, body)

    def open_requests(self, repository: str) -> Sequence[PullRequest]:
        path, headers = f"/repos/{repository}/pulls", self._account.headers(repository)
        return list(self._rest.each(path, headers, listed_request, state="open", **self.page_size))

    def request(self, repository: str, number: int) -> PullRequest:
        if request := listed_request(self._get(repository, f"pulls/{number}")):
            return request
        raise NotFound(f"request {number} of {repository} has no commit")

    def comments_since(
        self, repository: str, since: datetime | None
    ) -> tuple[Sequence[ForgeComment], datetime]:
        self._account.user_id(repository)  # whose answer shows the forge's clock
        now = self._rest.now()
        if since is None:
            return [], now
        start = f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return self._comments(repository, "issues/comments", since=start, **self.page_size), now

    def _comments(self, repository: str, path: str, **query: str | int) -> list[ForgeComment]:
        headers, own_id = self._account.headers(repository), self._account.user_id(repository)
        found = self._rest.each(
            f"/repos/{repository}/{path}", headers, lambda each: _comment(each, own_id), **query
        )
        return list(found)

    def post_comment(self, repository: str, number: int, body: str) -> int:
        return int(
            self._write("POST", repository, f"issues/{number}/comments", {"body": body})["id"]
        )

    def edit_comment(self, repository: str, number: int, comment: int, body: str) -> None:
        self._write("PATCH", repository, f"issues/comments/{comment}", {"body": body})

    def set_status(self, repository: str, request: PullRequest, status: CommitStatus) -> None:
        body = {
            "state": _STATES.get(status.state, status.state),
            "context": status.context,
            "description": status.description,
        }
        link = {"target_url": status.url} if status.url else {}
        self._write("POST", repository, f"statuses/{request.head}", body | link)

    def may_write(self, repository: str, comment: ForgeComment) -> bool:
        try:
            found = self._get(repository, f"collaborators/{quote(comment.author, '')}/permission")
        except NotFound:
            return False
        return found["permission"] in ("write", "admin", "owner")

    def git_authorization(self, repository: str, url: str) -> str | None:
        if not is_clone_url(url, self._site, repository):
            return None
        return basic("x-access-token", self._account.token(repository))

    def secret_values(self) -> Sequence[bytes]:
        return self._account.secret_values()


def listed_request(found: Json) -> PullRequest | None:
    head, base = found["head"], found["base"]
    if not head["sha"]:  # Gitea has yet to make its ref, or has lost it
        return None
    ref = f"refs/pull/{found['number']}/head"
    # With Gitea's AGit flow, anyone who can read pushes a request that has no branch of its own.
    has_branch = head["ref"] != ref and head["label"]
    return PullRequest(
        number=found["number"],
        head=head["sha"],
        ref=ref,
        base_branch=base["ref"],
        is_fork=not (head["repo"] and head["repo"]["id"] == base["repo"]["id"] and has_branch),
        author=(found["user"] or {}).get("login", ""),
        head_branch=head["ref"],
        is_open=found["state"] == "open",
        is_draft=bool(found.get("draft")),
        labels=tuple(label["name"] for label in found["labels"] or ()),
        merged_as=found["merge_commit_sha"] if found["merged_at"] else None,
    )


def _comment(found: Json, own_id: int) -> ForgeComment | None:
    """None for one on an issue, or by an account that is gone."""
    *_, kind, number = found["html_url"].partition("#")[0].split("/")
    if kind not in ("pull", "pulls") or not found["user"]:
        return None
    return ForgeComment(
        id=found["id"],
        request=int(number),
        author=found["user"]["login"],
        author_id=found["user"]["id"],
        body=found.get("body") or "",
        created=datetime.fromisoformat(found["created_at"]),
        is_edited=found["updated_at"] != found["created_at"],
        is_own=found["user"]["id"] == own_id,
    )
