"""An idle daemon's CPU use, and the cost of a scrape with many stored runs against few."""

import argparse
import contextlib
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from contrib.benchmarks.process_usage import cpu_seconds
from tests.support.daemon import wait_for
from tests.support.service import Service

CONFIG = '[retention]\nmax_age = "90d"'
SWEEP = """
    script = 'echo "size=$level"'
    candidates.level = [1, 6, 9]
    metrics.size = { regex = 'size=(\\d+)', better = "lower" }
    triggers = [{ type = "cron", schedule = "@yearly" }]
"""
SCRAPES = 100


def multiply_runs(state: Path, sweeps: int, runs: int) -> None:
    """Copy the real runs, with their items, attempts, events and logs, until there are enough."""
    with contextlib.closing(sqlite3.connect(state / "sweepd.db")) as db, db:
        for table in ("runs", "definitions", "events", "items", "attempts", "files"):
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            key = "id" if table == "runs" else "run"
            values = [{key: f"{key} + :by", "sequence": "NULL"}.get(name, name) for name in names]
            db.executemany(
                f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table} "
                f"WHERE {key} <= {sweeps}",
                [{"by": by} for by in range(sweeps, runs, sweeps)],
            )
        # The copies count as reported long ago.
        db.execute("DELETE FROM summaries_due")


def fill(service: Service, sweeps: int, runs: int) -> None:
    for number in range(sweeps):
        service.drop(f"sweep-{number}", SWEEP)
    service.start()
    for run in [service.post("/runs", {"sweep": f"sweep-{n}"}) for n in range(sweeps)]:
        service.wait(run["id"])
    wait_for(lambda: len(service.series("sweepd_best")) == sweeps)
    service.kill()
    multiply_runs(service.state, sweeps, runs)
    service.start().get("/sweeps")
    assert service.value("sweepd_runs", phase="succeeded") >= runs


def scrape_seconds(service: Service) -> float:
    start = time.perf_counter()
    service.exposition()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=100)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--few-runs", type=int, default=1000)
    parser.add_argument(
        "--idle-seconds", type=float, default=330, help="long enough for each timer"
    )
    asked = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder, "few"), CONFIG) as few,
        Service(Path(folder, "many"), CONFIG) as many,
    ):
        services = {asked.few_runs: few, asked.runs: many}
        for runs, service in services.items():
            fill(service, asked.sweeps, runs)
        pairs = [[scrape_seconds(each) for each in services.values()] for _ in range(SCRAPES)]
        scrapes = [statistics.median(times) for times in zip(*pairs, strict=True)]
        before = [cpu_seconds(service.process.pid) for service in services.values()]
        time.sleep(asked.idle_seconds)
        after = [cpu_seconds(service.process.pid) for service in services.values()]
        for (runs, service), scrape, start, end in zip(
            services.items(), scrapes, before, after, strict=True
        ):
            series = sum(line[0] != "#" for line in service.exposition().splitlines())
            print(
                f"{asked.sweeps} sweeps, {runs} runs: idle at "
                f"{(end - start) / asked.idle_seconds:.2%} of a core; a scrape of {series} series "
                f"takes {scrape * 1000:.1f} ms, {scrape / scrapes[0]:.2f}x"
            )


if __name__ == "__main__":
    main()
