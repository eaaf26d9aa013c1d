"""Follows pull requests: it polls each trigger's forge, starts runs and collects their outcomes."""

import logging
import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from sweepd.analysis.sheets import markdown_text
from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.pulls import standing
from sweepd.engine.pulls.ledger import Ledger, work_of
from sweepd.engine.pulls.outcomes import outcome_of
from sweepd.engine.pulls.polling import Cursor, Snapshot, poll
from sweepd.engine.pulls.preparing import Preparer
from sweepd.engine.pulls.standing import Followed, Outcome
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.source import lend_authorizations
from sweepd.engine.services.workers import Workers
from sweepd.engine.submit import admit
from sweepd.engine.watch.triggers import Armed, Triggers
from sweepd.model.base.tables import validate
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Counts
from sweepd.model.sweep.keys import ORIGIN, TRIGGER_TYPE, RequestKeys
from sweepd.store import history, pull_requests, runs, watched
from sweepd.store.pull_requests import Place
from sweepd.store.watched import TriggerKey

T = TypeVar("T")
log = logging.getLogger(__name__)

# A forge may list a commit before it serves it.
MAX_TRIES, FIRST_PAUSE_SECONDS = 3, 1


class Watch:
    """Starts the slow work for which one trigger's requests are waiting."""

    def __init__(self, engine: Engine, workers: Workers, armed: Armed, keys: RequestKeys) -> None:
        self._engine, self._db, self._services = engine, engine.db, engine.services
        self._workers, self.armed, self.keys = workers, armed, keys
        self.place = Place(armed.key.sweep, keys.forge, keys.repository)
        self.ledger = Ledger(engine, self.place, keys)
        self.is_retired = False
        """Its file has changed, so whatever is under way for it will be done again."""
        self._polled_at = self._due_at = -math.inf
        self._needs_poll_after = 0.0
        self._retry_at: dict[int, float] = {}
        self._jobs = [f"{job} for {self.place.sweep}" for job in ("poll", "fetch", "report")]

    @property
    def _now(self) -> float:
        return self._services.clock.monotonic()

    @property
    def _preparer(self) -> Preparer:
        return Preparer(self._services, self.armed.file, self.keys)

    def _start(
        self,
        key: str,
        work: Callable[[], T],
        done: Callable[[T], None],
        refused: Callable[[str], None] | None = None,
    ) -> None:
        def unless_retired(action: Callable[..., None]) -> Callable[[object], None]:
            return lambda result: None if self.is_retired else action(result)

        refused = refused and unless_retired(refused)
        self._workers.start(key, work, unless_retired(done), refused, pool=key)

    def advance(self) -> None:
        polling, fetch, report = self._jobs
        if (left := self._due_at - self._now) > 0:
            self._engine.wake_in(left)
        elif self._workers.is_free(polling):
            self._poll(polling)
        for followed in self.ledger.at("running"):
            self._report(report, followed)
        # Until the first poll, what is stored may have been closed or replaced.
        if self._polled_at > -math.inf and self._workers.is_free(fetch):
            self._fetch(fetch)
        self._show_error()

    def _show_error(self) -> None:
        failures = filter(None, map(self._workers.failures.get, self._jobs))
        error = next((each.message for each in failures), "")
        error = error or self._engine.reconciler(Outbox).post_error(self.place.sweep)
        if error and error != self.armed.error:
            log.error("sweep %s: its %s trigger: %s", self.place.sweep, self.armed.key.type, error)
        self.armed.error = error

    def poll_again(self) -> None:
        """Poll at once if the history's news may come from an accepted request, merged since."""
        if any(each.accepted for each in self.ledger.requests.values()):
            self._needs_poll_after, self._due_at = self._now, -math.inf

    @property
    def may_have_merged(self) -> bool:
        """Whether an accepted slowdown may be on the branch without the history's knowing."""
        accepted = [each for each in self.ledger.requests.values() if each.accepted]
        is_behind = self._polled_at < self._needs_poll_after or self.ledger.at("merged")
        is_down = any(key in self._workers.failures for key in self._jobs)
        return bool(accepted and is_behind and not is_down)

    def _poll(self, key: str) -> None:
        services, place, began = self._services, self.place, self._now
        state = watched.trigger_state(self._db, self.armed.key)
        stored = Cursor.model_validate(state) if state else None
        cursor = stored if stored and stored.place == place else None
        known = [n for n, each in self.ledger.requests.items() if each.stage != "merged"]

        def work() -> Snapshot:
            forge = services.forge(place.forge)
            approvers = services.settings.forges[place.forge].approvers
            return poll(forge, services.clock, approvers, place, cursor, known)

        def done(found: Snapshot) -> None:
            if key in self._workers.failures:
                self._engine.reconciler(Outbox).retry_posts(place.sweep)
            self.ledger.take(found)
            if found.cursor != cursor:
                state = found.cursor.model_dump(mode="json")
                watched.save_trigger_state(self._db, self.armed.key, state)
            self._polled_at = began
            if began >= self._needs_poll_after:
                self._due_at = began + self.keys.interval
            wait = timedelta(seconds=min(max(self._due_at - self._now, 0), 1e9))
            self.armed.again_at = services.clock.utc_now() + wait

        self._start(key, work, done)

    def _is_unchanged(self, followed: Followed) -> Callable[[], bool]:
        def facts() -> tuple[object, ...]:
            request = followed.request
            is_followed = self.ledger.requests.get(request.number) is followed
            return is_followed, followed.stage, followed.run, work_of(request)

        before = facts()
        return lambda: facts() == before

    def _start_for(
        self, key: str, followed: Followed, work: Callable[[], T], done: Callable[[T], None]
    ) -> None:
        """Start work for one request, and drop its result if the request moves on meanwhile."""
        is_unchanged = self._is_unchanged(followed)
        self._start(
            key,
            work,
            lambda result: done(result) if is_unchanged() else None,
            lambda reason: self._refused(followed, reason) if is_unchanged() else None,
        )

    def _refused(self, followed: Followed, reason: str) -> None:
        request = followed.request
        self.ledger.note_try(followed)
        if followed.tries < MAX_TRIES:
            pause = backoff_seconds(followed.tries, FIRST_PAUSE_SECONDS, math.inf)
            self._retry_at[request.number] = self._now + pause
            return
        log.warning("sweep %s: request %d: %s", self.place.sweep, request.number, reason)
        if followed.stage == "merged":
            self.ledger.forget(followed)
            return
        outcome = Outcome(head=request.head, state="error", summary=f"Not measured: {reason}")
        self.ledger.end(followed, outcome)

    def _fetch(self, key: str) -> None:
        self._retry_at = {n: at for n, at in self._retry_at.items() if at > self._now}
        if self._retry_at:
            self._engine.wake_in(min(self._retry_at.values()) - self._now)
        ledger, resting = self.ledger, self._retry_at
        if merged := ledger.first_in_line("merged", resting):
            self._place_on_branch(key, merged)
        elif unscreened := ledger.first_in_line("screening", resting):
            self._screen(key, unscreened)
        elif queued := ledger.first_in_line("queued", resting):
            if self.place.sweep not in runs.sweeps_under_way(self._db, of_requests=True):
                self._begin(key, queued)
        else:
            self._workers.forget_failure(key)

    def _place_on_branch(self, key: str, followed: Followed) -> None:
        preparer, request, base = self._preparer, followed.request, followed.base

        def done(landed: dict[str, int]) -> None:
            if landed and followed.accepted:
                sweep, commits = self.place.sweep, list(landed)
                ends = commits[0], commits[-1]
                placed = history.positions(self._db, sweep)
                unplaced = {each: landed[each] for each in ends if placed.get(each) is None}
                history.save_positions(self._db, sweep, unplaced)
                pull_requests.save_accepted(self._db, sweep, *ends, followed.accepted)
            self.ledger.forget(followed)

        self._start_for(key, followed, lambda: preparer.landed(request, base), done)

    def _screen(self, key: str, followed: Followed) -> None:
        preparer, request = self._preparer, followed.request

        def done(changes_paths: bool) -> None:
            if changes_paths:
                self.ledger.queue(followed)
            else:
                summary = "Skipped, since it changes none of the trigger's paths"
                outcome = Outcome(head=request.head, state="success", summary=summary)
                self.ledger.end(followed, outcome)

        self._start_for(key, followed, lambda: preparer.changes_paths(request), done)

    def _begin(self, key: str, followed: Followed) -> None:
        preparer, request = self._preparer, followed.request
        assert not request.is_fork or followed.asked_for == request.head

        def done(definition: Definition) -> None:
            origin = f"{ORIGIN}request {request.number} of {self.place.repository}"
            run = admit.admit(self._engine, definition, origin)
            self.ledger.begin(followed, run, definition.options.base or "")

        work = partial(preparer.comparison, request, is_accepted=followed.accepted is not None)
        self._start_for(key, followed, work, done)

    def _report(self, key: str, followed: Followed) -> None:
        run, services = followed.run or 0, self._services
        if not runs.exists(self._db, run):  # retention took it while no trigger was live
            self.ledger.queue(followed)
        elif self._workers.is_free(key) and runs.ended_among(self._db, [run]):
            copy = followed.model_copy()
            self._start_for(
                key,
                followed,
                lambda: outcome_of(services, run, copy),
                lambda outcome: self.ledger.end(followed, outcome),
            )


class PullRequests(Reconciler):
    """Keeps a watch for each `pull-requests` trigger, and ends what a removed one leaves."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.watches: dict[str, Watch] = {}
        """The watches, by sweep. A change makes a new object, so other threads may read it."""
        self._watching: dict[TriggerKey, Armed] | None = None

    def load(self) -> None:
        self.watches, self._watching = {}, None

    def advance(self) -> None:
        triggers = self.engine.reconciler(Triggers)
        if not triggers.is_armed:
            return
        if triggers.armed is not self._watching:
            self._watch(each for each in triggers.armed.values() if each.key.type == TRIGGER_TYPE)
            self._watching = triggers.armed
        for watch in self.watches.values():
            watch.advance()

    def _watch(self, triggers: Iterable[Armed]) -> None:
        old, new = self.watches, {}
        for armed in triggers:
            if (watch := old.get(armed.key.sweep)) is None or watch.armed is not armed:
                table = {key: value for key, value in armed.table.items() if key != "type"}
                keys = validate(RequestKeys, table, armed.file.path, ["triggers"])
                watch = Watch(self.engine, self.workers, armed, keys)
            new[armed.key.sweep] = watch
        for sweep, watch in old.items():
            watch.is_retired = new.get(sweep) is not watch
        self.watches = new
        lend_authorizations(self._authorization)
        for place in {*pull_requests.places(self.db)} - {each.place for each in new.values()}:
            keys = RequestKeys(forge=place.forge, repository=place.repository)
            ledger = Ledger(
                self.engine, place, old[place.sweep].keys if place.sweep in old else keys
            )
            for followed in list(ledger.requests.values()):
                ledger.close(followed, None, "The trigger was removed")

    def _authorization(self, url: str) -> str | None:
        """Return git's header for a watched repository, and for no other. Any thread may ask."""
        for watch in self.watches.values():
            source = watch.armed.file.sweep.source
            if source and source.git == url and watch.place.forge in self.services.settings.forges:
                forge = self.services.forge(watch.place.forge)
                if header := forge.git_authorization(watch.place.repository, url):
                    return header
        return None

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        if definition.traits.enters_history and (watch := self.watches.get(definition.file.name)):
            watch.poll_again()

    def may_have_merged(self, sweep: str) -> bool:
        """Say whether an accepted slowdown may be on the branch without the history's knowing."""
        if self.engine.fires_triggers and self._watching is None:
            return any(place.sweep == sweep for place in pull_requests.places(self.db))
        return sweep in self.watches and self.watches[sweep].may_have_merged

    def tell_culprit(self, sweep: str, commit: str, lines: Iterable[str]) -> None:
        """Tell the request that brought a culprit, in a new comment: an edit notifies no one."""
        if (watch := self.watches.get(sweep)) and watch.keys.tell_culprits:
            title = standing.title(sweep)
            said = f"The branch got worse at `{commit}`, which this request brought."
            details = "\n".join(f"- {markdown_text(line)}" for line in lines)
            body, marker = f"{title}\n\n{said}\n\n{details}", standing.marker(sweep, commit)
            watch.ledger.post_comment(commit, marker, body)
