"""Tries each thing that the pull-requests trigger asks of a forge, for `sweepd doctor`."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from sweepd import api
from sweepd.engine.pulls import standing
from sweepd.engine.services.source.git import Remote
from sweepd.engine.services.source.mirror import Mirror
from sweepd.model.base.errors import NotFound, Refused, TryLater
from sweepd.plugin import CommitStatus, Forge

CONTEXT = "sweepd-doctor"
_COMMENT = "`sweepd doctor` wrote this to try its permissions. You can delete it."
_UNTRIED = "statuses, comments and approvals were not tried; name a test request with --request"


class Checkup:
    def __init__(self, forge: Forge, repository: str, *, has_approvers: bool) -> None:
        self._forge, self._repository, self._has_approvers = forge, repository, has_approvers
        self._checks: list[api.ForgeCheck] = []

    def run(
        self, git: str | None, number: int | None, sweep: str | None, branch: str | None
    ) -> list[api.ForgeCheck]:
        """Makes the checks. It writes to the request of that number, and otherwise only reads."""
        if not self._try("token", self._log_in):
            return self._checks
        if self._try("requests", self._list_requests):
            self._try("merge checks", self._list_merge_checks, is_needed=False)
            if sweep:
                self._try("protection", lambda: self._ask_rules(sweep, branch), is_needed=False)
        if git:
            self._try("fetch", lambda: self._list_refs(git))
        if number is None:
            self._checks.append({"name": "writing", "status": "warning", "detail": _UNTRIED})
            return self._checks
        self._try("status", lambda: self._set_status(number))
        if self._try("comment", lambda: self._comment(number)):
            # The config's `approvers` can give commands even if the forge will not say who else.
            self._try("approvals", lambda: self._ask_access(number), not self._has_approvers)
        return self._checks

    def _try(self, name: str, check: Callable[[], str], is_needed: bool = True) -> bool:
        try:
            self._checks.append({"name": name, "status": "ok", "detail": check()})
        except (NotFound, Refused, TryLater) as error:
            detail = str(error)
            if isinstance(error, NotFound):
                detail += "; it does not exist, or the account may not see it"
            self._checks.append(
                {"name": name, "status": "failed" if is_needed else "warning", "detail": detail}
            )
            return False
        return True

    def _log_in(self) -> str:
        self._forge.comments_since(self._repository, None)
        return "the forge answers, and accepts the token"

    def _list_requests(self) -> str:
        count = len(self._forge.open_requests(self._repository))
        _, now = self._forge.comments_since(self._repository, None)
        self._forge.comments_since(self._repository, now)
        return f"requests and their comments can be read; {count} open"

    def _list_merge_checks(self) -> str:
        try:
            self._forge.merge_checks(self._repository, self._forge.open_requests(self._repository))
        except Refused as error:
            raise Refused(f"a merge queue or a new pipeline would get no status: {error}") from None
        return "any merge queue, merge train or pipeline can be read"

    def _ask_rules(self, sweep: str, branch: str | None) -> str:
        context = standing.context(sweep)
        if fixes := self._forge.missing_protections(self._repository, branch, context):
            raise Refused(f"a slowdown could be merged: {'; '.join(fixes)}")
        return f"a merge waits for {context} to pass"

    def _list_refs(self, url: str) -> str:
        remote = Remote.at(url)
        with tempfile.TemporaryDirectory() as scratch:
            mirror = Mirror(Path(scratch))
            if header := self._forge.git_authorization(self._repository, url):
                mirror.git = remote.authorize(mirror.git, header)
            mirror.list_remote(remote)
        return f"git can read {remote.url}" + (" with the token" if header else "")

    def _set_status(self, number: int) -> str:
        request = self._forge.request(self._repository, number)
        # Going back to `pending` takes calls of its own on GitLab.
        for state in ("running", "pending", "success"):
            status = CommitStatus(context=CONTEXT, state=state, description="Nothing was measured")
            self._forge.set_status(self._repository, request, status)
        return f"{CONTEXT} was set on {request.head[:12]}"

    def _comment(self, number: int) -> str:
        self._forge.request(self._repository, number)  # an issue would take a comment too
        posted = self._forge.post_comment(self._repository, number, _COMMENT)
        self._forge.edit_comment(self._repository, number, posted, _COMMENT)
        return f"one was posted and edited on request {number}"

    def _ask_access(self, number: int) -> str:
        comments = self._forge.comments(self._repository, number)
        # Gitea tells any account its own access, so only someone else's shows the permission.
        if not (theirs := next((each for each in comments if not each.is_own), None)):
            raise Refused(f"only the daemon has commented on request {number}; add a comment there")
        may = "may" if self._forge.may_write(self._repository, theirs) else "may not"
        return f"the forge shows that {theirs.author} {may} write"
