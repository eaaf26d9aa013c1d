"""Asks the cache about items. A cache error is a miss, never a failed run."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from sweepd.engine.runs.item_files import NamedFiles
from sweepd.engine.runs.items import side_files
from sweepd.engine.runs.tasks import KeyVariation, TaskFactory
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import NotFound, ParseError, SweepdError
from sweepd.model.base.values import Json, Params
from sweepd.model.metrics.measures import built_in_metrics, rules_for
from sweepd.model.metrics.rules import ParsingRules
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.cache_key import Parts
from sweepd.store import attempts, cache, files
from sweepd.store.cache import Entry
from sweepd.store.items import ItemStatus, pack_metrics, unpack_metrics

READY = ItemStatus("ready")


class Keys:
    """Makes keys from one look at the inputs."""

    def __init__(
        self,
        tasks: TaskFactory,
        pins: Mapping[str, Json],
        scan: InputScan,
        *,
        is_first_look: bool = False,
    ) -> None:
        """A later look only checks the keys that the first one made."""
        self._named = NamedFiles(tasks.files, is_first_look=is_first_look)
        self._tasks, self._pins, self._scan = tasks, pins, scan
        self._digests: dict[KeyVariation, bytes | None] = {}
        self.parts: dict[bytes, Parts] = {}

    def of(self, params: Params, repetition: int, build: str | None) -> bytes | None:
        """None if something movable is not pinned. Raises `Refused` if an input is missing."""
        if (digest := self.second_half(params, build)) is None:
            return None
        return cache_key.identity(self._tasks.definition.file.name, params, repetition) + digest

    def second_half(self, params: Params, build: str | None) -> bytes | None:
        variation = self._tasks.key_variation(params, build, self._named)
        if variation not in self._digests:
            self._digests[variation] = self._digest(params, variation)
        return self._digests[variation]

    def _digest(self, params: Params, variation: KeyVariation) -> bytes | None:
        pin_key = self._tasks.template(params, variation.build).limits.pin_key
        pins: Json = {"values": {}} if pin_key is None else self._pins[pin_key]
        if pins.get("unpinned"):
            return None
        parts = self._tasks.key_parts(params, variation, pins["values"], self._scan, self._named)
        digest = cache_key.digest(parts)
        self.parts[digest] = parts
        return digest


class Lookup:
    """For one chunk of items, on a worker."""

    def __init__(self, services: Services, tasks: TaskFactory) -> None:
        assert tasks.sweep.cache
        self._services, self._rules = services, tasks.parsing
        self._now = time.time()
        self._oldest = self._now - (tasks.sweep.cache.max_age or self._now)
        self._outage = ""
        self._needs_max_rss = "max_rss" in tasks.definition.named_metrics and not tasks.remote

    def statuses(self, keys: Sequence[bytes | None]) -> list[ItemStatus]:
        """A hit, or `ready` with the reason why an entry could not be used."""
        entries = cache.find(self._services.reader(), [key for key in keys if key])
        return [self._judge(entries[key]) if key in entries else READY for key in keys]

    def _judge(self, entry: Entry) -> ItemStatus:
        metrics = entry.metrics
        fault = self._fault(entry)
        if not fault and entry.parsing != self._rules.fingerprint:
            try:
                metrics = parse_again(self._services, self._rules, *entry[1:4])
            except (SweepdError, OSError) as error:
                fault = f"gives no result with these parser settings: {error}"
        if not fault and self._needs_max_rss:  # a small one is taken only on request
            fault = "has no max_rss" * all(m.name != "max_rss" for m in unpack_metrics(metrics))
        if fault:
            return ItemStatus("ready", f"the result of run {entry.run} {fault}", entry.created)
        return ItemStatus("succeeded", "", None, True, metrics, entry.output, *entry[1:4])

    def _fault(self, entry: Entry) -> str:
        if entry.created < self._oldest:
            return "is older than cache.max_age"
        if entry.expires is not None and entry.expires < self._now:
            return "has expired on its backend"
        if entry.side_files and (fault := side_files.fault_in(entry.side_files)):
            return fault
        if entry.has_stored_files and not self._outage:
            try:
                for file in files.of_attempt(self._services.reader(), *entry[1:4]).values():
                    if not self._services.blobs.is_whole(file):
                        return f"has lost its {file.name}: it is gone or damaged"
            except (SweepdError, OSError) as error:
                self._outage = f"cannot be checked: {error}"
        return self._outage if entry.has_stored_files else ""


def parse_again(services: Services, rules: ParsingRules, run: int, index: int, number: int) -> str:
    """A stored attempt's metrics under other rules, packed. Raises `ParseError` if it has none."""
    db = services.reader()
    if (attempt := attempts.get(db, run, index, number)) is None:
        raise NotFound(f"run {run} no longer has that attempt")
    kept = files.of_attempt(db, run, index, number)
    with contextlib.ExitStack() as stack:
        wanted = [files.LOG] * rules.reads_log + [files.OUTPUTS + name for name in rules.files]
        if missing := [name for name in wanted if name not in kept and name != files.LOG]:
            raise ParseError(f"{missing[0]} was not kept")
        content = {
            name: kept[name].data or stack.enter_context(services.blobs.on_disk(kept[name]))
            for name in wanted
            if name in kept
        }
        span = attempt["measured_from"], attempt["measured_to"]
        measures = attempts.measures(attempt)
        metrics = services.extractor.extract(
            rules_for(rules, measures),
            log=content.pop(files.LOG, b""),
            span=None if span[0] is None else span,
            parts=attempts.measured_parts(attempt),
            log_incomplete=bool(attempt["log_incomplete"]),
            files={name.removeprefix(files.OUTPUTS): data for name, data in content.items()},
            built_in=built_in_metrics(measures),
        )
    return pack_metrics(metrics)
