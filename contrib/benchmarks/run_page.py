"""How long a large run's page takes to appear in Chromium, beside a 1,000-item run's.

Both runs measure a metric, and one item in 97 fails. The large one is a second real run of 1,000
items whose stored items, attempts and logs are then copied, which saves minutes.
"""

import argparse
import contextlib
import json
import sqlite3
import statistics
import tempfile
import time

from tests.support.browser import chromium
from tests.support.daemon import Daemon
from tests.support.servers import free_port

BASELINE_ITEMS, TARGET = 1000, 1.5
SWEEP = """
command = ["sh", "-c", "echo size=$n; exit $((n %% 97 == 0))"]
min_successes = 1
matrix.n = { range = [1, %d] }
metrics.size = { regex = 'size=(.*)', unit = "bytes", better = "lower" }
"""


def multiply(state, run: int, times: int) -> None:
    """Make a stored run so many times as large. The daemon must be down."""
    with contextlib.closing(sqlite3.connect(state / "sweepd.db")) as db, db:
        for table in ("items", "attempts", "files"):
            moved = {name: f"{name} + :shift" for name in ("idx", "turn", "result_idx")}
            moved["params"] = "json_object('n', idx + 1 + :shift)"
            columns = [
                moved.get(row[1], row[1]) for row in db.execute(f"PRAGMA table_info({table})")
            ]
            db.executemany(
                f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} "
                f"WHERE run = {run} AND idx BETWEEN 0 AND {BASELINE_ITEMS - 1}",
                [{"shift": copy * BASELINE_ITEMS} for copy in range(1, times)],
            )
        [(text,)] = db.execute("SELECT counts FROM runs WHERE id = ?", (run,))
        counts = json.dumps({name: count * times for name, count in json.loads(text).items()})
        progress = "json_set(progress, '$.stages[0].counts', json(?1))"
        db.execute(
            f"UPDATE runs SET counts = ?1, progress = {progress} WHERE id = ?2", (counts, run)
        )


def load(browser, url: str) -> tuple[float, float, float, int]:
    """Seconds until the reply, until it is painted and until results show; and its bytes."""
    with browser.new_page() as page:
        start = time.perf_counter()
        reply = page.goto(url)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        painted = time.perf_counter() - start
        assert page.locator(".map a.bad").count()
        page.wait_for_selector(".whisker", timeout=600_000)
        whole = time.perf_counter() - start
        return reply.request.timing["responseEnd"] / 1000, painted, whole, len(reply.body())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments, address = parser.parse_args(), f"127.0.0.1:{free_port()}"
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, f"http.listen = '{address}'").start() as daemon,
        chromium() as browser,
    ):
        runs = [daemon.run(SWEEP % BASELINE_ITEMS, name)["id"] for name in ("small", "large")]
        daemon.get("/sweeps/large/changes")  # which waits until the history has taken both
        daemon.kill()
        multiply(daemon.state, runs[1], arguments.items // BASELINE_ITEMS)
        daemon.start()
        urls = [f"http://{address}/runs/{run}" for run in runs]
        load(browser, urls[0])  # the first page compiles the templates
        rounds = [[load(browser, url) for url in urls] for _ in range(arguments.repeats)]
    small, large = (
        [statistics.median(figures) for figures in zip(*loads, strict=True)]
        for loads in zip(*rounds, strict=True)
    )
    print(f"{'':20}{BASELINE_ITEMS:>10,}{arguments.items:>10,} items")
    names = ("reply, s", "map painted, s", "results shown, s", "page, kB")
    for name, scale, few, many in zip(names, (1, 1, 1, 1000), small, large, strict=True):
        print(f"{name:20}{few / scale:10.2f}{many / scale:10.2f}  {many / few:.1f}x")
    print(f"target: at most {TARGET}x")


if __name__ == "__main__":
    main()
