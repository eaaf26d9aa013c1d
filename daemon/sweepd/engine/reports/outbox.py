"""Delivers reports to reporters, and statuses and comments to forges.

A message is stored in the same pass as what it tells of, and waits in SQLite until it has been
delivered or given up. Each recipient gets one at a time. Reports keep their order, so one that
fails holds up the rest. A post that fails waits alone, since the fault may be its request's, and a
later post replaces one that waits, so an older result never lands on a newer.
"""

import logging
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.services.clock import backoff_seconds
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import NotFound, Refused, TryLater
from sweepd.model.base.values import Json
from sweepd.plugin import Forge, Gauge, Report, Reporter, ReportEvent
from sweepd.store import outbox
from sweepd.store.outbox import Message, Post, Recipient, StatusPost

log = logging.getLogger(__name__)

GIVE_UP_AFTER = timedelta(days=3)
MAX_REFUSED_POST_SECONDS = 86400
MAX_POST_PAUSE_SECONDS = 300


@dataclass
class _RetryState:
    """How a post has failed so far. Times are monotonic."""

    sweep: str
    since: float
    error: str = ""
    count: int = 0
    retry_at: float = 0


class Outbox(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.dropped: Counter[str] = Counter()
        self._reporters: dict[str, Reporter] = {}
        self._retries: dict[int, _RetryState] = {}

    def load(self) -> None:
        configured = self.engine.services.settings.reporters
        for name, count in outbox.pending(self.engine.db).items():
            if name not in configured:
                log.warning("reporter %s has left the config, with %d reports unsent", name, count)
                outbox.remove_all(self.engine.db, Recipient("reporter", name))
                self.dropped[name] += count

    def settings_changed(self) -> None:
        self._reporters = {}
        self.load()

    def _reporter(self, name: str) -> Reporter:
        if name not in self._reporters:
            choice = self.engine.services.settings.reporters[name]
            self._reporters[name] = choice.type.create(choice.config)
        return self._reporters[name]

    def wanting(self, event: ReportEvent) -> list[str]:
        return [
            name for name in self.engine.services.settings.reporters if self._wants(name, event)
        ]

    def groups(self, name: str) -> bool:
        """Say whether a reporter takes all the changes of a build in one report."""
        return name in self._reporters and self._reporters[name].groups_changes

    def announce(
        self, event: ReportEvent, sweep: str, text: str, details: Json, gauges: Sequence[Gauge] = ()
    ) -> None:
        self.post(self.wanting(event), event, sweep, text, details, gauges)

    def post(
        self,
        names: list[str],
        event: ReportEvent,
        sweep: str,
        text: str,
        details: Json,
        gauges: Sequence[Gauge] = (),
    ) -> None:
        """Queue a report for these reporters."""
        if names:
            report = Report(
                id=uuid.uuid4().hex,
                event=event,
                sweep=sweep,
                time=self.services.clock.utc_now(),
                host=self.services.settings.config.instance,
                text=text,
                details=details,
                gauges=gauges,
            )
            outbox.add(self.db, names, report)
            self.engine.wake()

    def post_to_forge(self, forge: str, post: Post) -> None:
        outbox.add_post(self.db, forge, post)
        self.engine.wake()

    def post_error(self, sweep: str) -> str:
        """Say why one of a sweep's posts is waiting, if one is."""
        for sequence, retry in list(self._retries.items()):
            if retry.sweep == sweep:
                if outbox.is_waiting(self.db, sequence):
                    return f"a status or comment waits: {retry.error}"
                del self._retries[sequence]
        return ""

    def retry_posts(self, sweep: str) -> None:
        """Try a sweep's posts again at once, because its forge is back."""
        for retry in self._retries.values():
            if retry.sweep == sweep:
                retry.retry_at = 0

    def _wants(self, name: str, event: ReportEvent) -> bool:
        try:
            return self._reporter(name).wants(event)
        except Exception as error:  # a broken plugin must not undo the pass
            self._note_dropped(name, event, describe(error))
            return False

    def _recipients(self) -> list[Recipient]:
        settings = self.services.settings
        recipients = [Recipient("reporter", name) for name in settings.reporters]
        if self.engine.fires_triggers:
            recipients += [Recipient("forge", name) for name in settings.forges]
        return recipients

    def advance(self) -> None:
        now = self.services.clock.monotonic()
        waits = {key: r.retry_at - now for key, r in self._retries.items() if r.retry_at > now}
        if waits:
            self.engine.wake_in(min(waits.values()))
        for to in self._recipients():
            if self.workers.is_free(str(to)) and (due := outbox.next_message(self.db, to, waits)):
                self._send(to, due, now)

    def _send(self, to: Recipient, message: Message, now: float) -> None:
        sequence, content = message
        retry = self._retries.get(sequence) or _RetryState(content.sweep, now)

        def send() -> str:
            if isinstance(content, Report):
                self._send_report(to.name, content)
                return ""
            return self._send_post(to.name, content, now - retry.since)

        def done(error: str) -> None:
            if error:
                retry.error, retry.count = error, retry.count + 1
                pause = backoff_seconds(retry.count, 1, MAX_POST_PAUSE_SECONDS)
                retry.retry_at = self.services.clock.monotonic() + pause
                self._retries[sequence] = retry
            else:
                outbox.remove(self.db, sequence)
                self._retries.pop(sequence, None)

        def give_up(reason: str) -> None:
            done("")
            if isinstance(content, Report):
                self._note_dropped(to.name, content.event, reason)
            else:
                log.error("sweep %s: gave up a status or comment: %s", content.sweep, reason)

        self.workers.start(str(to), send, done, give_up, pool=str(to))

    def _send_report(self, name: str, report: Report) -> None:
        """Send a report. `Refused` gives it up, and an outage pauses its reporter."""
        try:
            self._reporter(name).send(report)
        except (TryLater, OSError) as error:
            if self.services.clock.utc_now() - report.time < GIVE_UP_AFTER:
                raise
            raise Refused(f"it has waited {GIVE_UP_AFTER.days} days: {describe(error)}") from None

    def _send_post(self, name: str, post: Post, failing_seconds: float) -> str:
        """Send a post, and return the error if it is to be tried again. `Refused` gives it up."""
        try:
            forge = self.services.forge(name)
            try:
                _deliver(forge, post)
                return ""
            except Refused as error:
                if failing_seconds < MAX_REFUSED_POST_SECONDS:
                    raise
                forge.open_requests(post.repository)  # if this fails, the post is not at fault
                refusal = error
        except Exception as error:
            return describe(error)
        raise refusal

    def _note_dropped(self, name: str, event: ReportEvent, why: str) -> None:
        log.error("reporter %s: dropped a report of the event %r: %s", name, event, why)
        self.dropped[name] += 1

    def is_busy(self) -> bool:
        return any(self.workers.is_busy(str(to)) for to in self._recipients())


def _deliver(forge: Forge, post: Post) -> None:
    repository = post.repository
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
