"""Peak memory of the daemon and of the commands that read a large run or a wide history.

One item is really run. The rest are copies of its row with seeded figures for 20 metrics, so
50,000 items are a million figures. The history is imported.
"""

import argparse
import contextlib
import json
import os
import random
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from contrib.benchmarks.process_usage import cpu_seconds, peak_megabytes
from tests.support.daemon import Daemon

TARGET_MEGABYTES = 200
METRICS = 20
PARTS = ("workloads", "candidates", "repeated", "export", "history")


def fill(daemon: Daemon, shape: str, items: int) -> None:
    """Each item a workload; each a candidate; or workloads of two candidates, five times each."""
    axes = {
        "workloads": f"matrix.n.range = [0, {items - 1}]",
        "candidates": f"candidates.n.range = [0, {items - 1}]",
        "repeated": f"repetitions = 5\nmatrix.n.range = [0, {items // 10}]\ncandidates.c = [0, 1]",
    }
    daemon.state.mkdir(0o700)  # Otherwise this script would import the store, and grow.
    with daemon.start():
        daemon.run(f"command = ['true']\n{axes[shape]}", limit=1)
    rng = random.Random(1)
    names = ["wall_time", *(f"metric_{n}" for n in range(1, METRICS))]
    with contextlib.closing(sqlite3.connect(daemon.state / "sweepd.db")) as db, db:
        db.row_factory = sqlite3.Row
        row = dict(db.execute("SELECT * FROM items WHERE idx = 0").fetchone())
        insert = f"INSERT OR REPLACE INTO items VALUES ({', '.join(f':{name}' for name in row)})"
        for n in range(items):
            params = {"n": n // 10, "c": n // 5 % 2} if shape == "repeated" else {"n": n}
            metrics = [[name, rng.uniform(1, 2), "seconds", "lower", {}, False] for name in names]
            own = {"params": json.dumps(params), "metrics": json.dumps(metrics)}
            db.execute(insert, row | own | {"idx": n, "turn": n})


def fill_history(place: str, benchmarks: int) -> None:
    """Import as many builds as one reply can hold of 5,000 benchmarks."""
    daemon, rng = Daemon(place), random.Random(1)
    rows = "".join(
        f"build{build},time,{rng.uniform(1, 1.001)},tests/test_it.py::test_case[{n}]\n"
        for build in range(40)
        for n in range(benchmarks)
    )
    with daemon.start():
        daemon.post("/sweeps/wide/import", {"text": f"build,metric,value,benchmark\n{rows}"})
    # The search for changes is not what is measured, and would take most of the time.
    with contextlib.closing(sqlite3.connect(daemon.state / "sweepd.db")) as db, db:
        db.execute("UPDATE history_series SET stale = 0")


def measure(daemon: Daemon, title: str, *arguments: str) -> None:
    """Print the peaks of a fresh daemon and of one command.

    Linux counts a child's peak from its parent's size, so the command never shows less than this
    script's own 50 MB.
    """
    with daemon.start(fork=False):
        pid = daemon.pid()
        start, cpu_before = time.perf_counter(), cpu_seconds(pid)
        cli = daemon.spawn(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(cli.pid, 0)
        seconds = time.perf_counter() - start
        cpu = cpu_seconds(pid) - cpu_before + usage.ru_utime + usage.ru_stime
        peaks = peak_megabytes(pid), usage.ru_maxrss * 1024 / 1e6
    cells = "".join(f"{each:10.1f}" for each in (*peaks, seconds, cpu))
    share = "refused" if status else f"{max(peaks) / TARGET_MEGABYTES:.2f}x"
    print(f"{title:28}{cells}{share:>10}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--benchmarks", type=int, default=5000)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--formats", nargs="+", default=["table", "csv", "json"])
    arguments = parser.parse_args()
    print(f"{'':28} daemon MB    CLI MB   seconds     CPU s of {TARGET_MEGABYTES} MB")
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            place = f"{folder}/{part}"
            if part == "export":
                fill(Daemon(place), "workloads", arguments.items)
                measure(Daemon(place), "export", "export", "all.db")
                measure(Daemon(place), "export, with nothing new", "export", "all.db")
                continue
            if part == "history":
                with ProcessPoolExecutor(1) as apart:  # so that this script stays small
                    apart.submit(fill_history, place, arguments.benchmarks).result()
            else:
                fill(Daemon(place), part, arguments.items)
            command = ["history", "wide"] if part == "history" else ["results", "1"]
            for style in arguments.formats:
                measure(Daemon(place), f"{part} as {style}", *command, "--format", style)


if __name__ == "__main__":
    main()
