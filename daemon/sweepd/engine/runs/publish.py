"""`publish`: copies each successful item's outputs to its own S3 prefix."""

import itertools
import json
from collections.abc import Iterable

from sweepd.engine.loop import Engine
from sweepd.engine.runs.state import LiveRun
from sweepd.engine.services.inputs import object_store
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import covers
from sweepd.model.base.templates import render
from sweepd.store import files, items, publications
from sweepd.store.database import Row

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


def is_done(engine: Engine, run: LiveRun) -> bool:
    """Publishes what is due. True if nothing is."""
    key = ("publish", run.id)
    if not run.sweep.publish:
        return True
    if run.progress.ending and run.progress.ending.phase == "cancelled":
        publications.abandon(engine.db, run.id)
        return not engine.workers.is_busy(key)
    if not engine.workers.is_free(key):
        return False
    if not (due := publications.due(engine.db, run.id, ITEMS_AT_ONCE)):
        return True

    def work() -> list[tuple[str, str, str]]:
        return [put for row in due for put in _publish(engine, run, row)]

    def done(put: list[tuple[str, str, str]]) -> None:
        publications.done(engine.db, run.id, [row["idx"] for row in due], put)

    def refused(reason: str) -> None:
        publications.abandon(engine.db, run.id)
        run.fail(f"publish failed: {reason}")

    engine.workers.start(key, work, done, refused, pool="storage")
    return False


def _publish(engine: Engine, run: LiveRun, row: Row) -> list[tuple[str, str, str]]:
    """A cache hit is published too, unless the object is still the one that was put there."""
    assert run.sweep.publish
    db, store = engine.services.reader(), object_store(engine.services.blobs.storage, "publish")
    prefix = prefix_of(
        run.sweep.publish, run.recipe.values(json.loads(row["params"]), row["build"])
    )
    patterns, put = [*run.sweep.outputs, *run.sweep.optional_outputs], []
    kept = files.of_attempt(db, *items.result_attempt(row))
    for file in kept.values():
        name = file.name.removeprefix(files.OUTPUTS)
        if file.name == files.LOG or not any(covers(pattern, name) for pattern in patterns):
            continue
        last = publications.last_put(db, uri := prefix + name)
        if last and (there := store.stat(uri)) and last == (file.sha256, there.version):
            continue
        with engine.services.blobs.on_disk(file) as path:
            store.upload(uri, path)
        if there := store.stat(uri):
            put.append((uri, file.sha256, there.version))
    return put
