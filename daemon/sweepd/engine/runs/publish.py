"""`publish`: copies each successful item's outputs to its own S3 prefix, in place of the last."""

import bisect
import itertools
import json
from collections.abc import Iterable

from sweepd.engine.runs.context import Scope, StageContext
from sweepd.engine.runs.tasks import item_values
from sweepd.engine.services.inputs import object_store
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import covers
from sweepd.model.base.templates import render
from sweepd.model.base.values import Params
from sweepd.model.run.definition import Definition
from sweepd.store import files, items, publications
from sweepd.store.database import Row
from sweepd.store.publications import Published

PUBLISH = "publish"
ITEMS_AT_ONCE = 50


def prefix_of(template: str, values: dict[str, str]) -> str:
    prefix = render(template, values).rstrip("/") + "/"
    if {"", ".", ".."} & set(prefix.removeprefix("s3://").split("/")[:-1]):
        raise Refused(f"publish: {prefix} has an empty, `.` or `..` part; try ${{{{ name.stem }}}}")
    return prefix


def refuse_collisions(prefixes: Iterable[str]) -> None:
    """Files' names are not known beforehand, so no prefix may equal or hold another."""
    for one, following in itertools.pairwise(sorted(prefixes)):
        if following.startswith(one):
            raise Refused(
                f"publish: two items would collide under {one}; put every parameter in it, "
                "and use one repetition"
            )


def add_prefixes(taken: list[str], new: Iterable[str]) -> None:
    """Adds to a sorted list that has no collisions, so only a prefix's neighbours need a check."""
    for prefix in sorted(new):
        at = bisect.bisect(taken, prefix)
        taken.insert(at, prefix)
        refuse_collisions(taken[max(at - 1, 0) : at + 2])


def prefixes(definition: Definition, points: Iterable[Params]) -> list[str]:
    """Where the items at these points would publish."""
    if not (template := definition.sweep.publish):
        return []
    build = definition.options.build
    return [prefix_of(template, item_values(definition, point, build)) for point in points]


def publish_due(scope: Scope, stages: list[StageContext]) -> bool:
    """Starts on the items that are due to be published. Returns True if none is."""
    db, state, workers = scope.db, scope.state, scope.workers
    if not (contexts := {each.stage.name: each for each in stages if each.sweep.publish}):
        return True
    if state.progress.ending and state.progress.ending.phase == "cancelled":
        publications.abandon(db, state.id)
        return not workers.is_busy(PUBLISH)
    if not workers.is_free(PUBLISH):
        return False
    if not (due := publications.due(db, state.id, ITEMS_AT_ONCE)):
        return True

    def work() -> list[tuple[str, list[Published]]]:
        return [_publish(contexts[row["stage"]], row) for row in due]

    def done(by_prefix: list[tuple[str, list[Published]]]) -> None:
        for row, (prefix, objects) in zip(due, by_prefix, strict=True):
            publications.replace(db, contexts[row["stage"]].definition.cache_name, prefix, objects)
        publications.done(db, state.id, [row["idx"] for row in due])

    def refused(reason: str) -> None:
        publications.abandon(db, state.id)
        state.fail(f"publish failed: {reason}")

    workers.start(PUBLISH, work, done, refused, pool="storage")
    return False


def _publish(stage: StageContext, row: Row) -> tuple[str, list[Published]]:
    """Returns the item's prefix, and all that the sweep now has there.

    A cache hit is published too, unless the object is still the one that was put there.
    """
    assert stage.sweep.publish
    db, store = stage.services.reader(), object_store(stage.services.blobs.storage, "publish")
    prefix = prefix_of(
        stage.sweep.publish, stage.tasks.values(json.loads(row["params"]), row["build"])
    )
    sweep, patterns = (
        stage.definition.cache_name,
        [*stage.sweep.outputs, *stage.sweep.optional_outputs],
    )
    now: dict[str, Published] = {}
    for file in files.of_attempt(db, *items.result_attempt(row)).values():
        name = file.name.removeprefix(files.OUTPUTS)
        if file.name == files.LOG or not any(covers(pattern, name) for pattern in patterns):
            continue
        last = publications.last_put(db, uri := prefix + name)
        there = store.stat(uri) if last else None
        if not there or last != (file.sha256, there.version):
            with stage.services.blobs.on_disk(file) as path:
                store.upload(uri, path)
            there = store.stat(uri)
        if there:
            now[uri] = Published(uri, file.sha256, there.version, sweep, prefix)
    for old in publications.at_prefix(db, sweep, prefix):
        if old.uri not in now and (there := store.stat(old.uri)) and there.version == old.version:
            store.remove(old.uri)
    return prefix, list(now.values())
