"""`publish`: copies each successful item's outputs to its own S3 prefix, in place of the last."""

import itertools
import json
from collections.abc import Iterable

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.part import Part
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.inputs import object_store
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import covers
from sweepd.model.base.templates import render
from sweepd.model.base.values import Params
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


def _refuse_collisions(prefixes: Iterable[str]) -> None:
    """Files' names are not known beforehand, so no prefix may equal or hold another."""
    for one, following in itertools.pairwise(sorted(prefixes)):
        if following.startswith(one):
            raise Refused(
                f"publish: two items would collide under {one}; put every parameter in it, "
                "and use one repetition"
            )


def check_destinations(tasks: TaskFactory, points: Iterable[Params]) -> None:
    if template := tasks.sweep.publish:
        build = tasks.definition.options.build
        _refuse_collisions(prefix_of(template, tasks.values(point, build)) for point in points)


class Publisher(Part):
    def publish(self) -> bool:
        """Starts on what is due. True if nothing is."""
        db, state, context = self._db, self._state, self._context
        if not self._sweep.publish:
            return True
        if state.progress.ending and state.progress.ending.phase == "cancelled":
            publications.abandon(db, self._id)
            return not self._workers.is_busy(PUBLISH)
        if not self._workers.is_free(PUBLISH):
            return False
        if not (due := publications.due(db, self._id, ITEMS_AT_ONCE)):
            return True

        def work() -> dict[str, list[Published]]:
            return dict(_publish(context, row) for row in due)

        def done(by_prefix: dict[str, list[Published]]) -> None:
            for prefix, objects in by_prefix.items():
                publications.replace(db, context.definition.file.name, prefix, objects)
            publications.done(db, self._id, [row["idx"] for row in due])

        def refused(reason: str) -> None:
            publications.abandon(db, self._id)
            state.fail(f"publish failed: {reason}")

        self._workers.start(PUBLISH, work, done, refused, pool="storage")
        return False


def _publish(run: RunContext, row: Row) -> tuple[str, list[Published]]:
    """Returns the item's prefix, and all that the sweep now has there.

    A cache hit is published too, unless the object is still the one that was put there.
    """
    assert run.sweep.publish
    db, store = run.services.reader(), object_store(run.services.blobs.storage, "publish")
    prefix = prefix_of(run.sweep.publish, run.tasks.values(json.loads(row["params"]), row["build"]))
    sweep, patterns = run.definition.file.name, [*run.sweep.outputs, *run.sweep.optional_outputs]
    now: dict[str, Published] = {}
    for file in files.of_attempt(db, *items.result_attempt(row)).values():
        name = file.name.removeprefix(files.OUTPUTS)
        if file.name == files.LOG or not any(covers(pattern, name) for pattern in patterns):
            continue
        last = publications.last_put(db, uri := prefix + name)
        there = store.stat(uri) if last else None
        if not there or last != (file.sha256, there.version):
            with run.services.blobs.on_disk(file) as path:
                store.upload(uri, path)
            there = store.stat(uri)
        if there:
            now[uri] = Published(uri, file.sha256, there.version, sweep, prefix)
    for old in publications.at_prefix(db, sweep, prefix):
        if old.uri not in now and (there := store.stat(old.uri)) and there.version == old.version:
            store.remove(old.uri)
    return prefix, list(now.values())
