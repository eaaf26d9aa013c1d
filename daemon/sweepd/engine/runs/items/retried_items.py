"""On a worker: which successes of an earlier run a retry keeps."""

import functools
import json
from collections.abc import Sequence

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.items.cache_lookup import parse_again
from sweepd.engine.runs.tasks import BY_CONTENT
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.base.values import Params
from sweepd.model.run.sample import Planned
from sweepd.model.run.steps import Variant
from sweepd.model.sweep import cache_key
from sweepd.store import files, items, runs, steps
from sweepd.store.database import Row
from sweepd.store.items import ItemStatus

CHANGED = ItemStatus("ready", "its inputs have changed")


class EarlierRun:
    """For one chunk of the retry's items."""

    def __init__(self, context: RunContext, run: int) -> None:
        self._context, self._run, self._db = context, run, context.services.reader()
        self._definition = functools.cache(functools.partial(runs.definition, self._db))
        storage = context.services.blobs.storage
        self._scans = {hashes: InputScan(storage, hashes=hashes) for hashes in (False, True)}

    def successes(self, planned: Sequence[Planned], first_index: int) -> list[Row | None]:
        """For each item, the row in which it succeeded. An edit may have moved it."""
        identities = [_identity(*item[1:]) for item in planned]
        if self._context.definition.is_edited:
            indexes = [self._places().get(identity, -1) for identity in identities]
        else:
            indexes = [first_index + item.offset for item in planned]
        rows = map(items.among(self._db, self._run, indexes).get, indexes)
        return [
            row if row and row["state"] == "succeeded" and _identity_of(row) == identity else None
            for row, identity in zip(rows, identities, strict=True)
        ]

    def _places(self) -> dict[bytes, int]:
        if not (places := self._context.earlier_places):
            rows = items.each(self._db, self._run, "succeeded")
            places |= {_identity_of(row): row["idx"] for row in rows} or {b"": -1}
        return places

    def status(self, row: Row, item: Planned, key: bytes | None) -> ItemStatus | None:
        """The success again, or `CHANGED`, or None if it is no longer of use."""
        services, attempt = self._context.services, items.result_attempt(row)
        if self._has_other_build(item) or self._has_other_inputs(row, item, key):
            return CHANGED
        if not all(map(services.blobs.is_whole, files.of_attempt(self._db, *attempt).values())):
            return None
        metrics, rules = row["metrics"], self._context.tasks.parsing
        if rules.fingerprint != self._definition(self._run).sweep.parsing.fingerprint:
            try:
                metrics = parse_again(services, rules, *attempt)
            except (SweepdError, OSError):
                return None
        return ItemStatus("succeeded", "", None, True, metrics, row["output"], *attempt)

    def _has_other_build(self, item: Planned) -> bool:
        """Figures from two makings of a build must not be set side by side."""
        context = self._context
        if not context.sweep.steps.build or context.definition.is_batch:
            return False
        variant = Variant.of(item.build, item.params, context.sweep.steps.build_for)
        then = self._kept_builds.get(variant)
        return then is not None and then != context.folders.kept_name(variant)

    @functools.cached_property
    def _kept_builds(self) -> dict[Variant, str]:
        earlier = steps.of_run(self._db, self._run)
        return {step.variant: step.workspace for step in earlier if step.workspace}

    def _has_other_inputs(self, row: Row, item: Planned, key: bytes | None) -> bool:
        """An input that is gone has not changed: its item may have used it up."""
        if not self._definition(self._run).sweep.inputs:
            return False
        try:
            run, index, _ = items.result_attempt(row)
            mark = row["inputs"] or items.get(self._db, run, index)["inputs"]
            if mark:
                scan, tasks = self._scans[mark.startswith(BY_CONTENT)], self._context.tasks
                definition = self._definition(run)
                return bool(mark != tasks.inputs_mark(definition, item.params, item.build, scan))
        except Refused:
            pass
        # An earlier release left only the cache key to go by.
        is_comparable = key and row["key"] and not self._context.definition.is_edited
        return bool(is_comparable and key != row["key"])


def _identity(params: Params, repetition: int, build: str | None, role: str) -> bytes:
    return cache_key.identity(f"{role} {build}", params, repetition)


def _identity_of(row: Row) -> bytes:
    return _identity(json.loads(row["params"]), row["repetition"], row["build"], row["role"])
