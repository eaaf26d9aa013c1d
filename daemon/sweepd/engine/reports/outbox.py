"""Reports wait in SQLite until each reporter that wants them has delivered them."""

import logging
import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import TryLater
from sweepd.model.base.values import Json
from sweepd.plugin import Gauge, Report, Reporter, ReportEvent
from sweepd.store import outbox

log = logging.getLogger(__name__)

GIVE_UP_AFTER = timedelta(days=3)


class Outbox(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.dropped: Counter[str] = Counter()
        self._reporters: dict[str, Reporter] = {}

    def load(self) -> None:
        configured = self.engine.services.settings.reporters
        for name, count in outbox.pending(self.engine.db).items():
            if name not in configured:
                log.warning("reporter %s has left the config, with %d reports unsent", name, count)
                outbox.remove_all(self.engine.db, name)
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
        """Whether it takes all the changes of a build in one report."""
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
        """Inside a pass, so that the report is stored together with what it tells of."""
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

    def _wants(self, name: str, event: ReportEvent) -> bool:
        try:
            return self._reporter(name).wants(event)
        except Exception as error:  # a broken plugin must not undo the pass
            self._drop(name, event, describe(error))
            return False

    def advance(self) -> None:
        for name in self.engine.services.settings.reporters:
            key = f"reporter {name}"
            if self.workers.is_free(key) and (due := outbox.first(self.engine.db, name)):
                self._send(key, name, *due)

    def _send(self, key: str, name: str, sequence: int, report: Report) -> None:
        def send() -> str:
            try:
                self._reporter(name).send(report)
            except (TryLater, OSError) as error:
                if self.services.clock.utc_now() - report.time < GIVE_UP_AFTER:
                    raise
                return f"it has waited {GIVE_UP_AFTER.days} days: {describe(error)}"
            return ""

        def finish(failure: str) -> None:
            outbox.remove(self.engine.db, sequence)
            if failure:
                self._drop(name, report.event, failure)

        self.workers.start(key, send, finish, finish, pool=key)

    def _drop(self, name: str, event: ReportEvent, why: str) -> None:
        log.error("reporter %s: dropped a report of the event %r: %s", name, event, why)
        self.dropped[name] += 1

    def is_busy(self) -> bool:
        workers = self.workers
        return any(
            workers.is_busy(f"reporter {name}") for name in self.engine.services.settings.reporters
        )
