"""GitHub, GitHub Enterprise, and Gitea and Forgejo, which copy most of its API."""

import itertools
import re
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from sweepd.plugin import (
    CommitStatus,
    Forge,
    ForgeComment,
    Json,
    MergeCheck,
    NotFound,
    PullRequest,
    Refused,
    TryLater,
)
from sweepd_plugins.forges import GiteaConfig, GitHubApp, GitHubConfig
from sweepd_plugins.forges.rest import (
    Forbidden,
    Rest,
    TokenAccount,
    basic,
    bearer,
    is_clone_url,
    read_secret,
)

_STATES = {"running": "pending", "cancelled": "error"}


class GitHubStyleForge(Forge):
    """The part of GitHub's API that Gitea has copied."""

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
        return self._recent_comments(repository, start), now

    def _recent_comments(self, repository: str, start: str) -> list[ForgeComment]:
        return self._comments(repository, "issues/comments", since=start, **self.page_size)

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

    def missing_protections(
        self, repository: str, branch: str | None, context: str
    ) -> Sequence[str]:
        headers = self._account.headers(repository)
        base = branch or self._rest.get(f"/repos/{repository}", headers)["default_branch"]
        if self._requires(repository, quote(base), context):
            return []
        return [f"protect the branch {base}, and name {context} as a required status check"]

    @abstractmethod
    def _requires(self, repository: str, branch: str, context: str) -> bool:
        """Tell whether a branch requires a status by name. A pattern may be met by another one."""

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
    """Read a comment. Return None for one on an issue, or by an account that is gone."""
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


# Longer than a fetch may take, since git is given the token once.
RENEW_EARLY = timedelta(minutes=20)


class _Token(NamedTuple):
    value: str
    expires: datetime


class AppAccount(TokenAccount):
    """A GitHub App, which trades its private key for tokens that last an hour."""

    def __init__(self, rest: Rest, app: GitHubApp) -> None:
        super().__init__(rest, app.private_key)
        self._app_id = app.id
        self._tokens: dict[str, _Token] = {}
        self._renewing = threading.Lock()
        self._bot_id: int | None = None

    def token(self, repository: str) -> str:
        with self._renewing:
            known = self._tokens.get(repository)
            is_good = known and not self._rest.has_refused(known.value)
            if not (known and is_good and known.expires - self._rest.now() > RENEW_EARLY):
                known = self._tokens[repository] = self._new_token(repository)
            return known.value

    def _new_token(self, repository: str) -> _Token:
        # It is good for that repository alone.
        try:
            installed = self._get_as_app(f"/repos/{repository}/installation")
        except NotFound:
            raise TryLater(f"the App is not installed on {repository}; install it") from None
        path = f"/app/installations/{installed['id']}/access_tokens"
        scope = {"repositories": [repository.partition("/")[2]]}
        made = self._rest.write("POST", path, bearer(self._signed()), scope)
        return _Token(made["token"], datetime.fromisoformat(made["expires_at"]))

    def _get_as_app(self, path: str) -> Any:
        signed = self._signed()
        try:
            return self._rest.get(path, bearer(signed))
        except TryLater:
            if not self._rest.has_refused(signed):
                raise
        # This host's clock may be off, and the refusal has shown GitHub's.
        return self._rest.get(path, bearer(self._signed()))

    def _signed(self) -> str:
        import jwt

        now = int(self._rest.now().timestamp())
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 8 * 60}
        try:
            return jwt.encode(claims, read_secret(self._secret), "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise TryLater(
                "app.private_key is not an RSA private key; use the PEM file that GitHub gave"
            ) from None

    def user_id(self, repository: str) -> int:
        if self._bot_id is None:
            name = quote(self._get_as_app("/app")["slug"] + "[bot]")
            self._bot_id = int(self._rest.get(f"/users/{name}", self.headers(repository))["id"])
        return self._bot_id

    def secret_values(self) -> Sequence[bytes]:
        tokens = [token.value.encode() for token in self._tokens.copy().values()]
        return [*super().secret_values(), *tokens]


_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# GitHub asks for this, to stay under its secondary limits.
WRITE_GAP_SECONDS = 1.0
_QUEUE_BRANCHES = "heads/gh-readonly-queue/"
_QUEUE_REF = re.compile(rf"refs/{_QUEUE_BRANCHES}.+/pr-(\d+)-([0-9a-f]{{40,64}})")


class _QueueEntry(NamedTuple):
    commit: str
    number: int
    parent: str
    """The commit of the entry ahead of it, or else of the base branch."""


def _queue_entry(found: Json) -> _QueueEntry | None:
    match = _QUEUE_REF.fullmatch(found["ref"])
    return _QueueEntry(found["object"]["sha"], int(match[1]), match[2]) if match else None


def api_root(site: str) -> str:
    """Return the API's address: an `api.` host at GitHub, or a path on Enterprise Server."""
    parts = urlsplit(site)
    if parts.netloc == "github.com" or parts.netloc.endswith(".ghe.com"):
        return f"{parts.scheme}://api.{parts.netloc}"
    return f"{site}/api/v3"


class GitHub(GitHubStyleForge):
    def __init__(self, config: GitHubConfig) -> None:
        site = config.url.replace("://api.github.com", "://github.com")
        rest = Rest(api_root(site), _HEADERS, WRITE_GAP_SECONDS)
        if config.app:
            super().__init__(site, rest, AppAccount(rest, config.app))
        else:
            assert config.token
            super().__init__(site, rest, TokenAccount(rest, config.token))
        self.page_size = {"per_page": 100}

    def request_that_merged(self, repository: str, commit: str) -> int | None:
        try:
            found = self._get(repository, f"commits/{commit}/pulls")
        except Forbidden:
            raise
        except Refused:  # it has no such commit
            return None
        requests = filter(None, map(listed_request, found))
        return next((request.number for request in requests if request.merged_as), None)

    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        return self._comments(repository, f"issues/{number}/comments", **self.page_size)

    def merge_checks(
        self, repository: str, requests: Sequence[PullRequest]
    ) -> Sequence[MergeCheck]:
        path = f"/repos/{repository}/git/matching-refs/{quote(_QUEUE_BRANCHES, '')}"
        listed = self._rest.each(path, self._account.headers(repository), _queue_entry)
        entries = {each.commit: each for each in listed}
        # An entry does not name its head, so a push since the requests were listed is ruled out.
        queued = {each.number for each in entries.values()}
        unchanged = {
            each.number
            for each in requests
            if each.number in queued and self.request(repository, each.number).head == each.head
        }
        checks = []
        for commit in entries:
            numbers, ahead, remaining = [], commit, dict(entries)
            while entry := remaining.pop(ahead, None):
                numbers.append(entry.number)
                ahead = entry.parent
            if unchanged.issuperset(numbers):
                checks.append(MergeCheck(id=commit, requests=tuple(numbers), commit=commit))
        return checks

    def _requires(self, repository: str, branch: str, context: str) -> bool:
        protection = self._get(repository, f"branches/{branch}").get("protection", {})
        if context in protection.get("required_status_checks", {}).get("contexts", ()):
            return True
        path = f"/repos/{repository}/rules/branches/{branch}"
        rules = self._rest.each(path, self._account.headers(repository), dict)
        return any(
            check["context"] == context
            for rule in rules
            if rule["type"] == "required_status_checks"
            for check in rule["parameters"]["required_status_checks"]
        )


class Gitea(GitHubStyleForge):
    def __init__(self, config: GiteaConfig) -> None:
        rest = Rest(f"{config.url}/api/v1", {"Accept": "application/json"})
        super().__init__(config.url, rest, TokenAccount(rest, config.token))
        self.page_size = {"limit": 50}

    def request_that_merged(self, repository: str, commit: str) -> int | None:
        try:
            return int(self._get(repository, f"commits/{commit}/pull")["number"])
        except NotFound:
            return None

    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        return self._comments(repository, f"issues/{number}/comments")

    def _requires(self, repository: str, branch: str, context: str) -> bool:
        found = self._get(repository, f"branches/{branch}")
        return found["enable_status_check"] and context in (found["status_check_contexts"] or ())

    def _recent_comments(self, repository: str, start: str) -> list[ForgeComment]:
        # This route has no `Link`, and a server may cap the page size, so read to an empty page.
        path, headers = f"/repos/{repository}/issues/comments", self._account.headers(repository)
        own_id = self._account.user_id(repository)
        found: dict[int, Json] = {}
        for page in itertools.count(1):
            listed = self._rest.get(path, headers, since=start, page=page, **self.page_size)
            if not (new := {each["id"]: each for each in listed or () if each["id"] not in found}):
                break
            found |= new
        return [comment for each in found.values() if (comment := _comment(each, own_id))]

    def may_write(self, repository: str, comment: ForgeComment) -> bool:
        try:
            return super().may_write(repository, comment)
        except Forbidden:
            raise Refused(
                "Gitea shows who may write only to a repository's admins; "
                "list them in the forge's `approvers`"
            ) from None
