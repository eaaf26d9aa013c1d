"""What clients that wait with `wait_ms` cost a cancel and a run of no-op items."""

import argparse
import contextlib
import statistics
import tempfile
import time

from contrib.benchmarks.process_usage import cpu_seconds
from sweepd.client._socket import UnixConnection
from tests.support.daemon import Daemon

SLEEPER = "command = ['sleep', '600']"


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(daemon, clients, items):
    """Seconds to cancel a run, and to run the items, while the clients wait for another run."""
    awaited, other = daemon.submit(SLEEPER), daemon.submit(SLEEPER)
    with contextlib.ExitStack() as stack:
        for _ in range(clients):
            connection = stack.enter_context(contextlib.closing(UnixConnection(daemon.state)))
            connection.request("GET", f"/api/v1/runs/{awaited}?wait_ms=30000")
        before = None
        while before != (
            before := cpu_seconds(daemon.process.pid)
        ):  # until it has taken them all in
            time.sleep(0.5)
        cancel = seconds(lambda: daemon.wait(daemon.post(f"/runs/{other}/cancel")["id"]))
        run = seconds(lambda: daemon.run(f"command = ['true']\nmatrix.n.range = [1, {items}]"))
        cpu = cpu_seconds(daemon.process.pid) - before
        daemon.wait(daemon.post(f"/runs/{awaited}/cancel")["id"])
    return cancel, run, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--items", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    asked = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, "executors.local.slots = 3").start() as daemon,
    ):
        rounds = [
            [measure(daemon, clients, asked.items) for clients in (0, asked.clients)]
            for _ in range(asked.rounds)
        ]
    for at, name in enumerate(["cancel", f"{asked.items} items", "the daemon's CPU for both"]):
        alone, beside = (statistics.median(pair[side][at] for pair in rounds) for side in (0, 1))
        print(
            f"{name}: {alone:.3f} s alone, {beside:.3f} s beside {asked.clients} waiting clients, "
            f"{beside / alone:.2f}x"
        )


if __name__ == "__main__":
    main()
