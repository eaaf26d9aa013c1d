"""The daemon's memory, and a one-item run's time, beside a large run and with none."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.daemon import Daemon


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def small_run_seconds(daemon: Daemon) -> float:
    start = time.perf_counter()
    daemon.cli("run", daemon.write("small.toml", 'command = ["true"]'))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    items = parser.parse_args().items
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, "[executors.local]\nslots = 2").start() as daemon,
    ):
        alone = statistics.median(small_run_seconds(daemon) for _ in range(3))
        baseline = peak_megabytes(daemon.pid())
        sweep = f'command = ["true"]\ncache = true\n[matrix]\nn = {{ range = [1, {items}] }}'
        run, beside = daemon.submit(sweep, "large"), []
        # Until every item has its row, which is when the daemon holds most, and a little longer.
        while len(beside) < 5 or not daemon.get(f"/runs/{run}/items", after=items - 2):
            beside.append(small_run_seconds(daemon))
        peak, done = peak_megabytes(daemon.pid()), daemon.get(f"/runs/{run}")["counts"]["succeeded"]
    median = statistics.median(beside)
    print(f"{items} items, {done} of them done")
    print(f"peak memory: {peak:.0f} MB, {peak / baseline:.1f}x the {baseline:.0f} MB without it")
    print(f"a one-item run: {median:.2f} s, {median / alone:.1f}x the {alone:.2f} s without it")
    print(f"the slowest of {len(beside)} such runs: {max(beside):.2f} s")


if __name__ == "__main__":
    main()
