"""GitLab, whose merge requests are pull requests by another name."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

from sweepd.plugin import (
    CommitStatus,
    Forge,
    ForgeComment,
    Json,
    MergeCheck,
    NotFound,
    PullRequest,
    Refused,
)
from sweepd_plugins.forges import GitLabConfig
from sweepd_plugins.forges.rest import Forbidden, Rest, TokenAccount, basic, is_clone_url

PAGE_SIZE = 100
DEVELOPER = 30
MAX_PIPELINES_IN_A_POLL = 1000
MAX_PIPELINES_OF_A_REQUEST = 20
_UNFINISHED = ("pending", "running")
_FINISHED = ("success", "failed", "canceled", "canceling", "skipped")
_REQUEST_REF = re.compile(r"(refs/merge-requests/\d+)/(head|merge|train)")
_EDITOR_QUERY = "query($id: NoteID!) { note(id: $id) { lastEditedBy { id } } }"
_STATES = {"failure": "failed", "error": "failed", "cancelled": "canceled"}
# A note moves its request's `updated_at`, unless that has moved within the last minute.
_UPDATE_LAG = timedelta(seconds=90)


class _Activity(NamedTuple):
    """A request's activity, which differs once it has a new note."""

    number: int
    updated: str
    notes: int


class _Pipeline(NamedTuple):
    id: int
    project: str
    commit: str
    ref: str
    source: str
    is_finished: bool


class GitLab(Forge):
    def __init__(self, config: GitLabConfig) -> None:
        self._site = config.url
        self._rest = Rest(f"{config.url}/api/v4", {"Accept": "application/json"})
        self._account = TokenAccount(self._rest, config.token)
        self._notes: dict[str, dict[_Activity, Sequence[ForgeComment]]] = {}
        self._newest_pipeline: dict[str, int] = {}
        self._pipelines: dict[str, dict[str, int]] = {}
        """By repository, the id of the newest pipeline of each branch and request."""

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
        new = [note for each in notes.values() for note in each if note.created >= since]
        return [self._with_edit_confirmed(repository, note) for note in new], now

    def _with_edit_confirmed(self, repository: str, note: ForgeComment) -> ForgeComment:
        """Tell an edit from a reaction. Both move `updated_at`, and only GraphQL names editors."""
        if note.is_own or not note.is_edited:
            return note
        query: Json = {"query": _EDITOR_QUERY, "variables": {"id": f"gid://gitlab/Note/{note.id}"}}
        with contextlib.suppress(Refused, NotFound):
            answer = self._rest.write(
                "POST", "/../graphql", self._account.headers(repository), query
            )
            if not answer.get("errors") and (found := answer["data"]["note"]):
                return dataclasses.replace(note, is_edited=found["lastEditedBy"] is not None)
        return note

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

    def merge_checks(
        self, repository: str, requests: Sequence[PullRequest]
    ) -> Sequence[MergeCheck]:
        newest = self._newest_pipelines(repository)
        checks = []
        for request in requests:
            of_branch = 0 if request.is_fork else newest.get(request.head_branch, 0)
            if pipeline := max(of_branch, newest.get(request.ref.removesuffix("/head"), 0)):
                checks.append(MergeCheck(id=str(pipeline), requests=(request.number,)))
        return checks

    def _newest_pipelines(self, repository: str) -> dict[str, int]:
        """Read the project's pipelines, newest first, back to those of the last poll."""
        seen, newest = self._newest_pipeline.get(repository, 0), dict[str, int]()
        path, headers = _under(repository, "pipelines"), self._account.headers(repository)
        listed = self._rest.each(path, headers, _pipeline, per_page=PAGE_SIZE)
        for count, pipeline in enumerate(listed, 1):
            if pipeline.source != "external":  # a status made it
                match = _REQUEST_REF.fullmatch(pipeline.ref)
                newest.setdefault(match[1] if match else pipeline.ref, pipeline.id)
            if count == MAX_PIPELINES_IN_A_POLL or (count >= PAGE_SIZE and pipeline.id <= seen):
                break
        self._pipelines[repository] = self._pipelines.get(repository, {}) | newest
        self._newest_pipeline[repository] = max([seen, *newest.values()])
        return self._pipelines[repository]

    def missing_protections(
        self, repository: str, branch: str | None, context: str
    ) -> Sequence[str]:
        headers, fixes = self._account.headers(repository), []
        project = self._rest.get(f"/projects/{quote(repository, '')}", headers)
        where = "in Settings > Merge requests"
        # Someone who is no member may be shown the project without its settings.
        if not project.get("only_allow_merge_if_pipeline_succeeds"):
            fixes.append(f'turn on "Pipelines must succeed" {where}')
        if project.get("allow_merge_on_skipped_pipeline"):
            fixes.append(f'turn off "Skipped pipelines are considered successful" {where}')
        # GitLab cannot require a status, so a job must keep the pipeline from passing without it.
        # It cannot have the status's own name, since GitLab would then refuse the status.
        name = f"wait for {context}"
        add_job = f'add the job "{name}" from sweepd\'s contrib/ci/gitlab-wait.yml'
        newest = self._newest_pipelines(repository)
        own = [newest[ref] for ref in newest if ref.startswith("refs/merge-requests/")]
        if not own:
            return [
                *fixes,
                f"if the project has CI, run it in merge request pipelines and {add_job}",
            ]
        path = _under(repository, f"pipelines/{max(own)}/jobs")
        jobs = self._rest.each(path, headers, dict, per_page=PAGE_SIZE)
        if not any(job["name"] == name and not job["allow_failure"] for job in jobs):
            fixes.append(f"{add_job}, since pipeline {max(own)} can pass before sweepd has seen it")
        return fixes

    def set_status(self, repository: str, request: PullRequest, status: CommitStatus) -> None:
        # Requests that share a head share its status, but each has pipelines of its own.
        numbers = {request.number}
        with contextlib.suppress(NotFound):
            found = self._get(repository, f"repository/commits/{request.head}/merge_requests")
            numbers |= {
                r["iid"] for r in found if (r["sha"], r["state"]) == (request.head, "opened")
            }
        posted = [
            self._post_to_pipelines(repository, number, request.head, status)
            for number in sorted(numbers)
        ]
        # A status on the branch would make the branch's pipeline the one that decides the merge.
        if not any(posted):
            self._post_to_branch(repository, request, status)

    def _post_to_pipelines(
        self, repository: str, number: int, head: str, status: CommitStatus
    ) -> bool:
        """Post to a request's own pipelines for this head, and tell whether there was one."""
        is_posted = False
        for pipeline in self._pipelines_of(repository, number, head):
            try:
                self._post_status(
                    pipeline.project, pipeline.commit, pipeline.ref, status, pipeline.id
                )
                is_posted = True
            except (Forbidden, NotFound):
                # The account is seldom a member of a fork, where the pipeline may have run.
                if not self.request(repository, number).is_fork:
                    raise
        return is_posted

    def _pipelines_of(self, repository: str, number: int, head: str) -> list[_Pipeline]:
        """Return a head's newest merge request pipeline, and that of its merge train, if any."""
        path = _under(repository, f"merge_requests/{number}/pipelines")
        headers = self._account.headers(repository)
        try:
            listed = self._rest.get(path, headers, per_page=MAX_PIPELINES_OF_A_REQUEST)
        except (Forbidden, NotFound):
            return []
        own = [each for each in map(_pipeline, listed) if _REQUEST_REF.fullmatch(each.ref)]
        trains: list[_Pipeline] = []
        for pipeline in sorted(own, reverse=True):
            if pipeline.ref.endswith("/train"):
                if not pipeline.is_finished:
                    trains.append(pipeline)
            elif self._is_of_head(pipeline, head):
                # A train may squash or rebase, so its commit does not show its head. It is this
                # head's if it began after the head's own pipeline, and nothing was pushed since.
                is_current = trains and self.request(repository, number).head == head
                return [pipeline, trains[0]] if is_current else [pipeline]
        return []

    def _is_of_head(self, pipeline: _Pipeline, head: str) -> bool:
        if pipeline.ref.endswith("/merge"):  # it runs on a trial merge with the target branch
            with contextlib.suppress(Forbidden, NotFound):
                commit = self._get(pipeline.project, f"repository/commits/{pipeline.commit}")
                return head in commit["parent_ids"][1:]
        return pipeline.commit == head

    def _post_to_branch(self, repository: str, request: PullRequest, status: CommitStatus) -> None:
        # A request shows the statuses of its source project, where the account is seldom a member.
        if request.is_fork:
            with contextlib.suppress(Forbidden, NotFound):
                found = self._get(repository, f"merge_requests/{request.number}")
                if source := found["source_project_id"]:
                    return self._post_status(str(source), request.head, request.head_branch, status)
        # A fork may call its branch `main`, and must not add a pipeline to the project's own.
        ref = request.ref if request.is_fork else request.head_branch
        return self._post_status(repository, request.head, ref, status)

    def _post_status(
        self, project: str, commit: str, ref: str, status: CommitStatus, pipeline: int | None = None
    ) -> None:
        path, state = f"statuses/{commit}", _STATES.get(status.state, status.state)
        which: dict[str, str | int] = {"name": status.context, "ref": ref}
        if pipeline:
            which["pipeline_id"] = pipeline
        body: dict[str, Any] = {**which, "state": state, "description": status.description}
        if status.url:
            body["target_url"] = status.url
        try:
            self._write("POST", project, path, body)
        except Refused as error:
            if isinstance(error, Forbidden | NotFound) or state not in _UNFINISHED:
                raise
            # An unfinished status can only move forward, so it is ended and a new one begun.
            listing = _under(project, f"repository/commits/{commit}/statuses")
            found = self._rest.get(listing, self._account.headers(project), **which)
            shown = [(s["status"], s["description"]) for s in found if s["status"] in _UNFINISHED]
            if not shown:
                raise
            if shown[-1] != (state, status.description):
                self._write("POST", project, path, body | {"state": "canceled"})
                self._write("POST", project, path, body)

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


def _pipeline(found: Json) -> _Pipeline:
    return _Pipeline(
        id=found["id"],
        project=str(found["project_id"]),
        commit=found["sha"],
        ref=found["ref"],
        source=found["source"],
        is_finished=found["status"] in _FINISHED,
    )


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
