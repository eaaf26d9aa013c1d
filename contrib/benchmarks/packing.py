"""What the daemon adds to a suite's comparison with kept builds, at 200 and 2,000 benchmarks.

The benchmarks report a time without taking it, so that only sweepd's own work is left.
"""

import argparse
import sqlite3
import tempfile
import time
from pathlib import Path

from contrib.benchmarks.process_usage import cpu_seconds, peak_megabytes
from tests.support import listed_harness
from tests.support.commits import Commits
from tests.support.daemon import Daemon

SWEEP = 'source.git = "repo"\nsuite = { harness = "listed", paths = ["suite"] }'
OPTIONS = {"mode": "compare", "base": "main~", "build": "main"}
_JOB_SPANS = "SELECT DISTINCT started, ended FROM attempts WHERE run = ? AND idx >= 0 ORDER BY 1"


def seconds_in_jobs(daemon: Daemon, run: int) -> float:
    """For how long at least one of the run's jobs was running."""
    total = reached = 0.0
    with sqlite3.connect(f"file:{daemon.state}/sweepd.db?mode=ro", uri=True) as db:
        for start, end in db.execute(_JOB_SPANS, (run,)):
            total, reached = total + max(end - max(start, reached), 0), max(end, reached)
    return total


def compare(folder: Path, count: int) -> float:
    """Print the figures of a comparison of so many benchmarks, and return its seconds."""
    commits = Commits(folder / "daemon")
    listed_harness.commit_suite(commits, {f"bench_{n}": 0.001 for n in range(count)})
    commits.add(1)
    env = {"PYTHONPATH": listed_harness.install(folder / "site")}
    with Daemon(folder / "daemon", "[executors.local]\nslots = 2", env).start() as daemon:
        daemon.run(SWEEP, only={"benchmark": ["bench_0"]}, **OPTIONS)  # to keep the builds
        start, cpu = time.perf_counter(), cpu_seconds(daemon.pid())
        run = daemon.wait(daemon.submit(SWEEP, **OPTIONS), seconds=3600)
        seconds, cpu = time.perf_counter() - start, cpu_seconds(daemon.pid()) - cpu
        assert run["answer"]["passes"], run["reason"]
        outside, items = seconds - seconds_in_jobs(daemon, run["id"]), run["counts"]["total"]
        print(
            f"{count:,} benchmarks, {items:,} items: {seconds:.1f} s, {outside:.1f} s of it with "
            f"no driver running; the daemon took {1e6 * cpu / items:.0f} µs of CPU time an item, "
            f"and at most {peak_megabytes(daemon.pid()):.0f} MB"
        )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", type=int, default=200, help="The smaller suite's size.")
    count = parser.parse_args().benchmarks
    with tempfile.TemporaryDirectory() as folder:
        small, large = (compare(Path(folder, str(size)), size) for size in (count, 10 * count))
    print(f"ten times the benchmarks took {large / small:.1f}x the time")


if __name__ == "__main__":
    main()
