"""Inside a pass: starts the slow work that one trigger's requests are waiting for."""

import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from sweepd.engine.loop import Engine
from sweepd.engine.pulls.ledger import Ledger
from sweepd.engine.pulls.outcomes import outcome_of
from sweepd.engine.pulls.polling import Cursor, Look, look
from sweepd.engine.pulls.posts import ForgePosts
from sweepd.engine.pulls.preparing import Preparer
from sweepd.engine.pulls.records import Followed, Outcome
from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.workers import Workers
from sweepd.engine.submit import admit
from sweepd.engine.watch.triggers import Armed
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.keys import ORIGIN, RequestKeys
from sweepd.store import history, pull_requests, runs, watched
from sweepd.store.pull_requests import Place

T = TypeVar("T")
log = logging.getLogger(__name__)

# A forge may list a commit before it serves it.
TRIES, FIRST_PAUSE_SECONDS = 3, 1


class Watch:
    def __init__(self, engine: Engine, workers: Workers, armed: Armed, keys: RequestKeys) -> None:
        self._engine, self._db, self._services = engine, engine.db, engine.services
        self._workers, self.armed, self.keys = workers, armed, keys
        self.place = Place(armed.key.sweep, keys.forge, keys.repository)
        self.ledger = Ledger(engine, self.place, keys)
        self.is_retired = False
        """Its file has changed, so whatever is under way for it will be done again."""
        self._looked_at = self._due_at = -math.inf
        self._needs_look_after = 0.0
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
        poll, fetch, report = self._jobs
        if (left := self._due_at - self._now) > 0:
            self._engine.wake_in(left)
        elif self._workers.is_free(poll):
            self._poll(poll)
        for followed in self.ledger.at("running"):
            self._report(report, followed)
        # Until the first look, what is stored may have been closed or replaced.
        if self._looked_at > -math.inf and self._workers.is_free(fetch):
            self._fetch(fetch)
        self._show_error()

    def _show_error(self) -> None:
        failures = filter(None, map(self._workers.failures.get, self._jobs))
        error = next((each.message for each in failures), "")
        error = error or self._engine.reconciler(ForgePosts).error_of(self.place.sweep)
        if error and error != self.armed.error:
            log.error("sweep %s: its %s trigger: %s", self.place.sweep, self.armed.key.type, error)
        self.armed.error = error

    def look_again(self) -> None:
        """The history has news, which may be of a request that was merged since the last look."""
        if any(each.accepted for each in self.ledger.requests.values()):
            self._needs_look_after, self._due_at = self._now, -math.inf

    @property
    def may_have_merged(self) -> bool:
        """An accepted slowdown may be on the branch without the history's knowing."""
        accepted = [each for each in self.ledger.requests.values() if each.accepted]
        is_behind = self._looked_at < self._needs_look_after or self.ledger.at("merged")
        is_down = any(key in self._workers.failures for key in self._jobs)
        return bool(accepted and is_behind and not is_down)

    def _poll(self, key: str) -> None:
        services, place, began = self._services, self.place, self._now
        state = watched.trigger_state(self._db, self.armed.key)
        stored = Cursor.model_validate(state) if state else None
        cursor = stored if stored and stored.place == place else None
        known = [n for n, each in self.ledger.requests.items() if each.stage != "merged"]

        def work() -> Look:
            forge = services.forge(place.forge)
            return look(
                forge, services.settings.forges[place.forge].approvers, place, cursor, known
            )

        def done(found: Look) -> None:
            if key in self._workers.failures:
                self._engine.reconciler(ForgePosts).retry(place.sweep)
            self.ledger.take(found)
            if found.cursor != cursor:
                state = found.cursor.model_dump(mode="json")
                watched.save_trigger_state(self._db, self.armed.key, state)
            self._looked_at = began
            if began >= self._needs_look_after:
                self._due_at = began + self.keys.interval
            wait = timedelta(seconds=min(max(self._due_at - self._now, 0), 1e9))
            self.armed.again_at = datetime.now(UTC) + wait

        self._start(key, work, done)

    def _is_unchanged(self, followed: Followed) -> Callable[[], bool]:
        def facts() -> tuple[object, ...]:
            request = followed.request
            is_followed = self.ledger.requests.get(request.number) is followed
            work = request.head, request.base_branch, request.is_fork
            return is_followed, followed.stage, followed.run, work

        before = facts()
        return lambda: facts() == before

    def _start_for(
        self, key: str, followed: Followed, work: Callable[[], T], done: Callable[[T], None]
    ) -> None:
        """The result is dropped if the request has moved on meanwhile."""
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
        if followed.tries < TRIES:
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

        self._start_for(key, followed, lambda: preparer.comparison(request), done)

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
