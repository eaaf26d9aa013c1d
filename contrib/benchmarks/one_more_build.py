"""The daemon's CPU time for one more build in a large history, beside the latest release's."""

import argparse
import random
import statistics
import sys
import tempfile

from contrib.benchmarks.process_usage import cpu_seconds
from sweepd.model.history.importing import MAX_ROWS
from tests.promises.versions import AnyVersion
from tests.support.releases import RELEASES, install


def measure(python, series, builds):
    rng, costs = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder, AnyVersion(folder) as daemon:

        def add(numbers):
            rows = (f"b{b},m{s},{rng.gauss(100, 2):.2f}\n" for b in numbers for s in range(series))
            daemon.post("/sweeps/suite/import", {"text": "build,metric,value\n" + "".join(rows)})
            daemon.get("/sweeps/suite/changes")  # which waits for the search

        daemon.python = python
        daemon.start()
        at_once = MAX_ROWS // series - 1
        for first in range(0, builds, at_once):
            add(range(first, min(first + at_once, builds)))
        for build in range(builds, builds + 3):
            before = cpu_seconds(daemon.process.pid)
            add([build])
            costs.append(cpu_seconds(daemon.process.pid) - before)
    return statistics.median(costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=500)
    parser.add_argument("--builds", type=int, default=1000)
    sizes = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        released = measure(install(RELEASES[-1], folder).python, **sizes)
    today = measure(sys.executable, **sizes)
    print(f"today {today:.2f} CPU s, the release {released:.2f}: {today / released:.2f}x")


if __name__ == "__main__":
    main()
