"""Crashes a simulated engine over and over, and checks that nothing was lost or recorded twice."""

import argparse
import itertools
import logging
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.simulation import watched_ordeals
from tests.support.simulation.ordeal import ordeal
from tests.support.simulation.pipeline_ordeal import pipeline

# A seed picks one in turn. Plain runs vary the most from seed to seed, so they come most often.
ORDEALS = [
    *[("runs", ordeal)] * 6,
    ("pipelines", pipeline),
    ("triggers", watched_ordeals.triggers),
    ("history's checks", watched_ordeals.history_checks),
    ("pull requests", watched_ordeals.pull_requests),
]


def try_seed(seed: int) -> tuple[str, Counter[str]]:
    logging.disable()
    name, run_ordeal = ORDEALS[seed % len(ORDEALS)]
    with tempfile.TemporaryDirectory() as folder:
        try:
            return name, run_ordeal(folder, seed, rate=0.12).counts
        except Exception:
            print(f"seed {seed} broke a promise of {name}")
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=1000, help="the tests use lower ones")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    seeds, began = itertools.count(arguments.first_seed), time.monotonic()
    faults: Counter[str] = Counter()
    crashes: Counter[str] = Counter()
    with ProcessPoolExecutor(arguments.processes) as pool:
        while faults["crashes"] < arguments.crashes:
            some = itertools.islice(seeds, len(ORDEALS) * arguments.processes)
            for name, counts in pool.map(try_seed, some):
                faults += counts
                crashes[name] += counts["crashes"]
    print(f"{next(seeds) - arguments.first_seed:,} ordeals, all passed, after:")
    for kind, count in sorted(faults.items()):
        print(f"{count:10,} {kind}")
    print("The crashes were in:", ", ".join(f"{name} {n:,}" for name, n in crashes.items()))
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
