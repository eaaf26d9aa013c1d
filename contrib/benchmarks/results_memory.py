"""Peak memory and time of `sweepd results` on a large run, beside the released commit's.

One item is really run. The rest are copies of its row with seeded figures for 20 metrics, so both
sides describe the same data.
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

from contrib.benchmarks.process_usage import cpu_seconds, peak_megabytes
from tests.support.daemon import Daemon

RELEASED = "199ca649ac1f2579647863d7df17962fd86efb50"
METRICS = 20
SHAPES = ("workloads", "candidates", "repeated")


def fill(daemon: Daemon, shape: str, items: int) -> None:
    """Each item a workload; each a candidate; or workloads of two candidates, five times each."""
    axes = {
        "workloads": f"matrix.n.range = [0, {items - 1}]",
        "candidates": f"candidates.n.range = [0, {items - 1}]",
        "repeated": f"repetitions = 5\nmatrix.n.range = [0, {items // 10}]\ncandidates.c = [0, 1]",
    }
    daemon.state.mkdir(0o700)  # so that this version makes its own database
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


def measure(daemon: Daemon, arguments: list[str]) -> tuple[float, float, float, float, bool]:
    """Megabytes of a fresh daemon and of the CLI, seconds, CPU seconds, and whether it answered.

    Linux counts a child's peak from its parent's size, so the CLI never shows less than this
    script's own 50 MB.
    """
    with daemon.start():
        pid = daemon.pid()
        start, cpu_before = time.perf_counter(), cpu_seconds(pid)
        cli = daemon.spawn("results", "1", *arguments, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(cli.pid, 0)
        seconds = time.perf_counter() - start
        cpu = cpu_seconds(pid) - cpu_before + usage.ru_utime + usage.ru_stime
        peak = peak_megabytes(pid)
    return peak, usage.ru_maxrss * 1024 / 1e6, seconds, cpu, not status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=25_000)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--formats", nargs="+", default=["table", "csv", "json"])
    parser.add_argument("--no-baseline", action="store_true", help="it needs up to 2 GB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASED, "daemon", "plugins"])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        sides = {"today": {}, "released": {"PYTHONPATH": f"{folder}/daemon:{folder}/plugins"}}
        if arguments.no_baseline:
            del sides["released"]
        print(f"{'':28}{'daemon MB':>10}{'CLI MB':>10}{'seconds':>10}{'CPU s':>10}")
        for shape in arguments.shapes:
            for side, env in sides.items():
                fill(Daemon(f"{folder}/{shape}-{side}", env=env), shape, arguments.items)
            for style in arguments.formats:
                found = {}
                for side, env in sides.items():
                    daemon = Daemon(f"{folder}/{shape}-{side}", env=env)
                    found[side] = *figures, answered = measure(daemon, ["--format", style])
                    cells = "".join(f"{each:10.1f}" for each in figures)
                    print(f"{shape:11}{style:8}{side:9}{cells}{'' if answered else '  refused'}")
                if len(found) > 1 and all(each[4] for each in found.values()):
                    new, old = found.values()
                    ratios = "".join(f"{new[n] / old[n]:9.2f}x" for n in range(4))
                    print(f"{'':28}{ratios}", flush=True)


if __name__ == "__main__":
    main()
