"""What kept builds save, on a repository whose build takes five seconds."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.commits import Commits
from tests.support.daemon import Daemon

WORSE = 3
SWEEP = """
script = 'date +%s.%N >> "$log/items"; echo "cost=$(cat "$SWEEPD_BUILT/cost")"'
source.git = "repo"
metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower" }}
vars.log = "{folder}"
steps.build = 'git rev-parse HEAD >> "$log/builds"; sleep {seconds}; cp cost "$SWEEPD_BUILT"'
"""


def observe(daemon: Daemon, *command: str, status: int = 0) -> tuple[float, list[str]]:
    """The seconds from typing the command to its first item, and the commits that it built."""
    items, builds = daemon.write("items", ""), daemon.write("builds", "")
    start = time.time()
    daemon.cli(*command, status=status)
    return float(items.read_text().split()[0]) - start, builds.read_text().split()


def add_kept_builds(daemon: Daemon, first: int, count: int) -> None:
    last = first + count - 1
    steps = "steps = { build = 'touch \"$SWEEPD_BUILT/$n\"', build_for = ['n'] }"
    run = daemon.run(f"command = ['true']\n{steps}\nmatrix.n.range = [{first}, {last}]", "filler")
    assert run["phase"] == "succeeded"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kept", type=int, default=30, help="and then ten times as many")
    kept = parser.parse_args().kept
    with tempfile.TemporaryDirectory() as folder, Daemon(folder).start() as daemon:
        ids = Commits(Path(folder)).add(*(f"{100 + 50 * (n > 9)} of {n}" for n in range(16)))
        daemon.write("bench.toml", SWEEP.format(folder=folder, seconds=5))
        compare = ("compare", "bench.toml", ids[0], ids[-1])
        for which in ("first", "second"):
            wait, built = observe(daemon, *compare, status=WORSE)
            print(f"{which} compare: {len(built)} builds, measuring after {wait:.2f} s")
        _, filled = observe(
            daemon, "run", "bench.toml", f"--builds={ids[0]}..{ids[-1]}", "--sample=6"
        )
        _, built = observe(daemon, "bisect", "bench.toml", ids[0], ids[-1])
        again = set(built) & {*filled, ids[0], ids[-1]}
        print(f"backfill: {len(filled)} builds; bisect: {len(built)} builds, {len(again)} not new")
        waits = []
        for first, count in ((0, kept), (kept, 9 * kept)):
            add_kept_builds(daemon, first, count)
            waits.append(
                statistics.median(observe(daemon, *compare, status=WORSE)[0] for _ in range(5))
            )
        print(
            f"with {kept} more kept builds: {waits[0]:.2f} s; "
            f"with {10 * kept}: {waits[1]:.2f} s, {waits[1] / waits[0]:.2f}x"
        )


if __name__ == "__main__":
    main()
