"""Times a whole `sweepd run` of items that print `done`, and checks that none was lost."""

import time

from tests.support.daemon import Daemon


def time_noop_run(daemon: Daemon, text: str, items: int) -> float:
    file = daemon.write("noop.toml", text)
    start = time.perf_counter()
    record = daemon.json("run", file)
    took = time.perf_counter() - start
    assert record["counts"]["succeeded"] == items, record
    assert all(daemon.item_log(record["id"], index) == b"done\n" for index in range(items))
    return took
