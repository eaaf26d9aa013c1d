"""Crashes a simulated engine over and over, and checks every run that went through it."""

import argparse
import itertools
import logging
import tempfile
import time
from collections import Counter

from tests.support.simulation.ordeal import ordeal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=1000, help="the tests use lower ones")
    arguments = parser.parse_args()
    logging.disable()
    faults: Counter[str] = Counter()
    for seed in itertools.count(arguments.first_seed):
        with tempfile.TemporaryDirectory() as folder:
            try:
                faults += ordeal(folder, seed, rate=0.12).counts
            except AssertionError:
                print(f"seed {seed} broke a promise")
                raise
        if faults["crashes"] >= arguments.crashes:
            break
    print(f"{3 * (seed - arguments.first_seed + 1):,} runs, all whole, after:")
    for kind, count in sorted(faults.items()):
        print(f"{count:10,} {kind}")
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
