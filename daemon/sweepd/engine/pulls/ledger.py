"""Inside a pass: one sweep's requests. Each change is stored with what the forge must be told."""

import dataclasses
import fnmatch
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from sweepd.analysis.sheets import markdown_text
from sweepd.engine.loop import Engine
from sweepd.engine.pulls import standing
from sweepd.engine.pulls.polling import IssuedCommand, Snapshot
from sweepd.engine.pulls.standing import Followed, Outcome, Stage, State
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.runs.lifecycle import Runs
from sweepd.model.base.builds import is_full_id
from sweepd.model.sweep.keys import RequestKeys
from sweepd.plugin import MergeCheck, PullRequest
from sweepd.store import pull_requests, runs
from sweepd.store.outbox import CommentPost, StatusPost
from sweepd.store.pull_requests import Place

# A forge gives times in whole seconds.
CLOCK_SLACK_SECONDS = 2
_BY_SEVERITY: tuple[State, ...] = (
    "failure",
    "error",
    "running",
    "pending",
    "success",
    "cancelled",
)
_USAGE = "The commands are `/sweepd run [FULL_COMMIT_ID]` and `/sweepd accept`."


class Ledger:
    """The requests that one trigger follows. Only a pass may change them."""

    def __init__(self, engine: Engine, place: Place, keys: RequestKeys) -> None:
        self._engine, self._db, self.place, self.keys = engine, engine.db, place, keys
        stored = map(Followed.model_validate_json, pull_requests.followed(self._db, place))
        self.requests = {each.request.number: each for each in stored}

    def at(self, *stages: str) -> list[Followed]:
        """Return the requests that are at any of these stages. Any thread may ask."""
        return [each for each in list(self.requests.values()) if each.stage in stages]

    def first_in_line(self, stage: str, but: Collection[int]) -> Followed | None:
        """Choose the next request at a stage. Authors take turns, so a busy one delays no other."""
        if not (waiting := [each for each in self.at(stage) if each.request.number not in but]):
            return None
        served: Counter[str] = Counter()
        for each in self.requests.values():
            served[each.request.author] = max(served[each.request.author], each.run or 0)
        return min(waiting, key=lambda f: (served[f.request.author], f.queued_at, f.request.number))

    def take(self, snapshot: Snapshot) -> None:
        for _, request in sorted(snapshot.open.items()):
            self._follow(request)
        for (
            issued
        ) in snapshot.commands:  # before closings, since a merge may follow an `accept` at once
            followed = self.requests.get(issued.number)
            if followed and (issued.number in snapshot.open or issued.command.verb == "accept"):
                self._obey(followed, issued)
        for number, closed in snapshot.closed.items():
            if number in self.requests:
                self.close(self.requests[number], closed, "The request was closed")
        self._take_checks(snapshot.checks)

    def _take_checks(self, checks: Sequence[MergeCheck]) -> None:
        """Note each request's pipelines and queue entries, and give the new ones a status."""
        by_request = defaultdict(list)
        for check in checks:
            for number in check.requests:
                by_request[number].append(check)
        new: list[MergeCheck] = []
        for number, followed in self.requests.items():
            if (current := tuple(by_request[number])) != followed.checks:
                new += [each for each in current if each not in followed.checks]
                followed.checks = current
                self._save(followed)
        for check in dict.fromkeys(new):
            if check.commit:
                self._post_group_status(check)
                continue
            for followed in self._held_by(check):
                if followed.stage != "ignored":
                    self._post_status(followed.request, "Not measured")

    def _held_by(self, check: MergeCheck) -> list[Followed]:
        known = filter(None, map(self.requests.get, check.requests))
        return [each for each in known if check in each.checks]

    def _post_group_status(self, check: MergeCheck) -> None:
        """Queue the status of a merge queue's commit, unless one of its requests has moved on."""
        group = self._held_by(check)
        is_whole = len(group) == len(check.requests)
        if check.commit and is_whole and any(each.stage != "ignored" for each in group):
            request = dataclasses.replace(group[0].request, head=check.commit)
            self._send_status(request, *standing.state_of_group(group))

    def _follow(self, request: PullRequest) -> None:
        if not (followed := self.requests.get(request.number)):
            followed = self.requests[request.number] = Followed(request=request, stage="ignored")
            self._save(followed)
        old, was_pending = followed.request, followed.is_pending
        followed.request = request
        if work_of(old) != work_of(request):
            self._stop(followed)
            followed.note, followed.checks = "", ()
            if was_pending and old.head != request.head:
                self._post_status(old, f"Replaced by {request.head[:12]}")
            self._decide(followed)
            is_shown = followed.is_pending or old.head == request.head
            self._publish(followed, with_status=is_shown)
        elif followed.stage in ("ignored", "held", "screening", "queued"):
            # A label or a draft may have changed, or the trigger's keys.
            stage = followed.stage
            if not (stage == "queued" and self._stage_for(followed) == "screening"):
                self._decide(followed)
            if followed.stage != stage:
                self._publish(followed)
        if old != request:
            self._save(followed)

    def _stage_for(self, followed: Followed) -> Stage:
        keys, request = self.keys, followed.request
        if request.is_fork and not keys.fork_executor:
            return "ignored"
        if followed.asked_for == request.head:
            return "queued"
        branches = keys.base_branches or ["*"]
        if (
            keys.on_request
            or (keys.skip_drafts and request.is_draft)
            or (keys.labels and not {*keys.labels} & {*request.labels})
            or not any(fnmatch.fnmatchcase(request.base_branch, each) for each in branches)
        ):
            return "ignored"
        return "held" if request.is_fork else "screening" if keys.paths else "queued"

    def _decide(self, followed: Followed) -> None:
        if (stage := self._stage_for(followed)) != followed.stage:
            followed.stage = stage
            followed.queued_at, followed.tries = self._engine.services.clock.time(), 0

    def _stop(self, followed: Followed) -> None:
        if followed.stage == "running" and followed.run and runs.exists(self._db, followed.run):
            self._engine.reconciler(Runs).cancel(followed.run)
        followed.stage = "ignored"

    def _obey(self, followed: Followed, issued: IssuedCommand) -> None:
        if issued.access_error:
            unknown = f"The forge would not say whether {issued.author} may approve"
            followed.note = markdown_text(f"{unknown}: {issued.access_error}.")
        elif issued.command.verb == "run":
            followed.note = self._ask_for(followed, issued.command.commit)
        elif issued.command.verb == "accept":
            followed.note = self._accept(followed, issued)
        else:
            followed.note = _USAGE
        self._publish(followed, with_status=not followed.note)

    def _ask_for(self, followed: Followed, commit: str) -> str:
        """Obey `/sweepd run`. Return the reason if it has no effect."""
        request = followed.request
        if request.is_fork and not self.keys.fork_executor:
            return "A fork's code cannot run, since the trigger has no `fork_executor`."
        if (commit or request.is_fork) and not is_full_id(commit):
            return (
                f"Name the full id of the commit that you have read: `/sweepd run {request.head}`"
            )
        # The forge may list a push a moment later than it shows it.
        if followed.asked_for != request.head or not followed.is_pending:
            followed.asked_for = commit or request.head
        if commit not in ("", request.head):
            return f"`{commit}` was not run, since the head is `{request.head}`."
        if followed.stage != "running":
            self._decide(followed)
        return ""

    def _accept(self, followed: Followed, issued: IssuedCommand) -> str:
        """Obey `/sweepd accept`. Return the reason if it has no effect."""
        outcome = followed.outcome
        if not (outcome and outcome.slowdown):
            return "There is no slowdown to accept."
        if issued.time + CLOCK_SLACK_SECONDS < outcome.time:
            return "`/sweepd accept` was written before this result; write it again if it holds."
        followed.accepted, followed.accepted_by = outcome.slowdown, issued.author
        outcome.is_accepted = True
        if outcome.undecided and followed.stage == "ended":
            # The comparison may have stopped at the slowdown, so the rest is measured now.
            followed.asked_for = followed.request.head
            self._decide(followed)
        return ""

    def queue(self, followed: Followed) -> None:
        followed.stage = "queued"
        self._save(followed)

    def note_try(self, followed: Followed) -> None:
        followed.tries += 1
        self._save(followed)

    def begin(self, followed: Followed, run: int, base: str) -> None:
        followed.stage, followed.run, followed.base = "running", run, base
        self._publish(followed)

    def end(self, followed: Followed, outcome: Outcome) -> None:
        outcome.time = self._engine.services.clock.time()
        followed.stage, followed.outcome = "ended", outcome
        followed.has_comment |= bool(outcome.report) or outcome.state == "error"
        self._publish(followed)

    def close(self, followed: Followed, closed: PullRequest | None, why: str) -> None:
        if followed.is_pending:
            self._stop(followed)
            followed.note = ""
            self._post_status(followed.request, why)
            self._publish(followed, with_status=False)
        if closed and closed.merged_as and followed.accepted:
            followed.request, followed.stage = closed, "merged"
            self._save(followed)
        else:
            self.forget(followed)

    def forget(self, followed: Followed) -> None:
        del self.requests[followed.request.number]
        pull_requests.forget(self._db, self.place, followed.request.number)

    def _save(self, followed: Followed) -> None:
        text = followed.model_dump_json()
        pull_requests.save(self._db, self.place, followed.request.number, text)

    def _publish(self, followed: Followed, *, with_status: bool = True) -> None:
        followed.has_comment |= bool(followed.note)
        self._save(followed)
        if followed.has_comment:
            url = self._url(followed.outcome.run if followed.outcome else None)
            body = standing.comment(self.place.sweep, followed, url, is_advisory=self.keys.advisory)
            marker = standing.marker(self.place.sweep)
            self.post_comment(followed.request.number, marker, body)
        if with_status:
            self._post_status(followed.request, "Not measured")
            for check in followed.checks:
                self._post_group_status(check)

    def _post_status(self, request: PullRequest, otherwise: str) -> None:
        """Queue the status of a request's head. If requests share it, the most severe counts."""
        sharing = [
            each
            for each in self.requests.values()
            if each.request.head == request.head and each.stage not in ("ignored", "merged")
        ]
        # Anyone can open a fork's request at a commit that has been measured.
        sharing = [each for each in sharing if each.stage != "held"] or sharing
        state, text, run = min(
            map(standing.state_of, sharing),
            key=lambda each: _BY_SEVERITY.index(each[0]),
            default=("cancelled", otherwise, None),
        )
        self._send_status(request, state, text, run)

    def _send_status(self, request: PullRequest, state: State, text: str, run: int | None) -> None:
        status = standing.status(
            self.place.sweep, state, text, self._url(run), is_advisory=self.keys.advisory
        )
        sweep, forge, repository = self.place
        post = StatusPost(sweep=sweep, repository=repository, request=request, status=status)
        self._engine.reconciler(Outbox).post_to_forge(forge, post)

    def post_comment(self, to: int | str, marker: str, body: str) -> None:
        sweep, forge, repository = self.place
        post = CommentPost(sweep=sweep, repository=repository, to=to, marker=marker, body=body)
        self._engine.reconciler(Outbox).post_to_forge(forge, post)

    def _url(self, run: int | None) -> str | None:
        site = self._engine.services.settings.config.http.public_url
        return f"{site}/runs/{run}" if site and run else None


def work_of(request: PullRequest) -> tuple[object, ...]:
    """Return the facts about a request whose change calls for a new measurement."""
    return request.head, request.base_branch, request.is_fork
