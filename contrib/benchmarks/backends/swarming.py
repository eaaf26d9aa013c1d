"""Many items on a stand-in Swarming that fails in every way, with the daemon killed twice.

Fails unless each attempt is one task and each item is recorded once. Then counts the calls that
a round of polls takes for as many unfinished tasks, beside one call for each batch.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.support.swarming.driver import Driver
from tests.support.swarming.ordeal import Ordeal
from tests.support.swarming.server import Swarming


def calls_for_a_round(folder, size, batch_size):
    with Swarming(folder / "server") as server:
        farm = Driver(server, folder)
        farm.hold_tasks()
        counts = [min(batch_size, size - start) for start in range(0, size, batch_size)]
        works = [farm.submit(tasks=count) for count in counts]
        rounds = []
        for _ in range(3):
            server.calls.clear()
            assert sum(len(work.poll()) for work in works) == size
            rounds.append(server.calls.total())
    return max(rounds), len(works)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="items")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    size = arguments.size
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        figures = Ordeal(Path(folder), size, arguments.seed).run()
        print(
            f"{size} items, each recorded once; {figures['tasks']} attempts, each one task; "
            f"{time.monotonic() - began:.0f} s"
        )
        for kind in "faults", "calls":
            print(f"{kind}:", ", ".join(f"{name} {n}" for name, n in figures[kind].most_common()))
        for batch_size in 1000, 10:
            calls, batches = calls_for_a_round(Path(folder, str(batch_size)), size, batch_size)
            print(f"polling {size} unfinished tasks in {batches} batches: {calls} calls")


if __name__ == "__main__":
    main()
