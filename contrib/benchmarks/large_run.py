"""A large run to its end: the daemon's memory and pace, and a small run's time beside it."""

import argparse
import statistics
import tempfile
import time

from contrib.benchmarks.process_usage import cpu_seconds, peak_megabytes
from tests.support.daemon import Daemon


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
        pid = daemon.pid()
        alone = statistics.median(small_run_seconds(daemon) for _ in range(3))
        baseline = peak_megabytes(pid)
        sweep = f'command = ["true"]\ncache = true\n[matrix]\nn = {{ range = [1, {items}] }}'
        run, beside = daemon.submit(sweep, "large"), []
        last = (0, time.perf_counter(), cpu_seconds(pid))
        for tenth in range(1, 11):
            beside.append(small_run_seconds(daemon))
            while (done := daemon.get(f"/runs/{run}")["counts"]["succeeded"]) < items * tenth / 10:
                time.sleep(1)
            now = (done, time.perf_counter(), cpu_seconds(pid))
            count, seconds, cpu = (new - old for new, old in zip(now, last, strict=True))
            print(
                f"tenth {tenth:2}: {count / seconds:5.0f} items/s, "
                f"{1e6 * cpu / max(count, 1):4.0f} µs of the daemon's CPU time each"
            )
            last = now
        assert daemon.wait(run)["phase"] == "succeeded"
        peak = peak_megabytes(pid)
    median = statistics.median(beside)
    print(f"peak memory: {peak:.0f} MB, {peak / baseline:.1f}x the {baseline:.0f} MB without it")
    print(f"a one-item run: {median:.2f} s, {median / alone:.1f}x the {alone:.2f} s without it")


if __name__ == "__main__":
    main()
