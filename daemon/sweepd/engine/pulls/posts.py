"""Statuses and comments wait in SQLite until their forge has them.

A forge gets one at a time, and a later post replaces one that waits, so an older result never
lands on a newer.
"""

import logging
from dataclasses import dataclass

from pydantic import TypeAdapter

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.pulls.records import CommentPost, StatusPost
from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import NotFound, Refused
from sweepd.plugin import Forge
from sweepd.store import pull_requests
from sweepd.store.pull_requests import Place, StoredPost

log = logging.getLogger(__name__)

MAX_POST_PAUSE_SECONDS = 300
GIVE_UP_AFTER_SECONDS = 86400
_POST: TypeAdapter[StatusPost | CommentPost] = TypeAdapter(StatusPost | CommentPost)


@dataclass
class _Setback:
    sweep: str
    since: float
    error: str = ""
    count: int = 0
    retry_at: float = 0


class ForgePosts(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._setbacks: dict[int, _Setback] = {}
        """A post that fails waits alone, since the fault may be its request's."""

    def add(self, place: Place, post: StatusPost | CommentPost) -> None:
        if isinstance(post, StatusPost):
            topic, is_urgent = post.request.head, post.status.state in ("pending", "running")
        else:
            topic, is_urgent = f"{post.to} {post.marker}", False
        pull_requests.add_post(self.db, place, topic, post.model_dump_json(), is_urgent=is_urgent)
        self.engine.wake()

    def error_of(self, sweep: str) -> str:
        for post, setback in list(self._setbacks.items()):
            if setback.sweep == sweep and pull_requests.has_post(self.db, post):
                return f"a status or comment waits: {setback.error}"
            if setback.sweep == sweep:
                del self._setbacks[post]
        return ""

    def retry(self, sweep: str) -> None:
        """Its forge is back."""
        for setback in self._setbacks.values():
            if setback.sweep == sweep:
                setback.retry_at = 0

    def advance(self) -> None:
        if not self.engine.fires_triggers:
            return
        now = self.services.clock.monotonic()
        waits = {post: s.retry_at - now for post, s in self._setbacks.items() if s.retry_at > now}
        if waits:
            self.engine.wake_in(min(waits.values()))
        for name in self.services.settings.forges:
            key = f"posts to {name}"
            if self.workers.is_free(key) and (due := pull_requests.next_post(self.db, name, waits)):
                self._send(key, due, now)

    def _send(self, key: str, stored: StoredPost, now: float) -> None:
        place, setback = stored.place, self._setbacks.get(stored.id)
        setback = setback or _Setback(place.sweep, now)

        def send() -> str:
            try:
                forge = self.services.forge(place.forge)
                try:
                    _deliver(forge, place.repository, _POST.validate_json(stored.json))
                except Refused as error:
                    if now - setback.since < GIVE_UP_AFTER_SECONDS:
                        raise
                    forge.open_requests(place.repository)  # or the fault is not this post's
                    log.error("sweep %s: gave up a status or comment: %s", place.sweep, error)
            except Exception as error:
                return describe(error)
            return ""

        def done(error: str) -> None:
            if not error:
                pull_requests.remove_post(self.db, stored.id)
                self._setbacks.pop(stored.id, None)
                return
            setback.error, setback.count = error, setback.count + 1
            pause = backoff_seconds(setback.count, 1, MAX_POST_PAUSE_SECONDS)
            setback.retry_at = self.services.clock.monotonic() + pause
            self._setbacks[stored.id] = setback

        self.workers.start(key, send, done, pool=key)


def _deliver(forge: Forge, repository: str, post: StatusPost | CommentPost) -> None:
    if isinstance(post, StatusPost):
        forge.set_status(repository, post.request, post.status)
        return
    number = post.to if isinstance(post.to, int) else forge.request_that_merged(repository, post.to)
    if number is None:
        return
    body = f"{post.marker}\n{post.body}"
    # Anyone can copy the marker. Searching also finds a post whose answer was lost.
    for comment in forge.comments(repository, number):
        if comment.is_own and comment.body.startswith(post.marker):
            try:
                if comment.body != body:
                    forge.edit_comment(repository, number, comment.id, body)
                return
            except NotFound:
                break
    forge.post_comment(repository, number, body)
