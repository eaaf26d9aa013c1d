"""Kills the daemon at random moments while short runs follow one another on a real backend.

It starts the tests' two SSH hosts, Slurm cluster or Kubernetes cluster, which needs root. Half of
the kills take the daemon's whole process group, with any `sbatch` that is under way. Each item
tells a server here when it runs, so a repeat shows even if sweepd never hears of it. The script
fails if anything is lost, recorded twice or left behind.
"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.kube.cluster import running_cluster
from tests.support.kube.namespace import Namespace
from tests.support.slurm_cluster import SlurmCluster
from tests.support.ssh_host import SshHost, config_for
from tests.support.webhook import Receiver

ITEMS = 8
SWEEP = """
executor = "far"
image = "{image}"
script = '''
busybox wget -q -Y off -O /dev/null --post-data "[$SWEEPD_RUN, $n]" http://{address}/
sleep "0.$((n % 4))"
cp data "$SWEEPD_OUT/copy"
echo "$(cat data) $n"
'''
inputs = ["data"]
outputs = ["copy"]
items_per_job = {items_per_job}
matrix.n.range = [0, {last}]
"""


class Backend(NamedTuple):
    config: str
    leftovers: Callable[[], list]
    image: str = "unused"
    address_of: Callable[[int], str] = "127.0.0.1:{}".format


@contextlib.contextmanager
def ssh(folder: Path) -> Iterator[Backend]:
    with SshHost(folder / "one", "one") as one, SshHost(folder / "two", "two") as two:
        config = executor_toml("far", "ssh", **config_for(folder, one, two))
        yield Backend(config, lambda: one.leftovers() + two.leftovers())


@contextlib.contextmanager
def slurm(folder: Path) -> Iterator[Backend]:
    with SlurmCluster() as cluster:
        config = executor_toml("far", "slurm", **cluster.config(folder / "shared"))
        yield Backend(config, lambda: cluster.leftovers(folder / "shared"))


@contextlib.contextmanager
def kubernetes(folder: Path) -> Iterator[Backend]:
    with running_cluster() as cluster, Namespace(cluster, folder / "kube") as kube:
        yield Backend(kube.config_toml("far"), kube.leftovers, kube.image, cluster.expose)


BACKENDS = {each.__name__: each for each in (ssh, slurm, kubernetes)}


def kill_at_random(
    daemon: Daemon, sweep: Callable[[int], str], options: argparse.Namespace
) -> tuple[int, dict[int, str]]:
    """Returns the number of kills, and each run with the content of its input."""
    runs: dict[int, str] = {}
    chance, deadline = random.Random(options.seed), time.monotonic() + 60 * options.minutes
    kills = 0
    while kills < options.kills and time.monotonic() < deadline:
        if not runs or daemon.get(f"/runs/{max(runs)}")["phase"] in ("succeeded", "failed"):
            data = f"input-{len(runs)}"
            daemon.write("data", data)
            runs[daemon.submit(sweep(chance.choice([1, 2, 4])))] = data
        # Most of what can go wrong happens just after a start or a submission.
        time.sleep(2 * chance.random() ** 2)
        if chance.random() < 0.5:
            os.killpg(daemon.process.pid, signal.SIGKILL)
        daemon.restart()
        kills += 1
    return kills, runs


def audit(daemon: Daemon, runs: dict[int, str]) -> Counter[str]:
    found = Counter({"lost": 0, "recorded twice": 0, "retried": 0})
    for run, data in runs.items():
        daemon.wait(run)
        items = daemon.items(run)
        found["lost"] += ITEMS - len(items)
        for item in items:
            index, outcomes = item["index"], [each["outcome"] for each in item["attempts"]]
            is_whole = (
                item["phase"] == "succeeded"
                and daemon.item_log(run, index) == f"{data} {index}\n".encode()
                and daemon.get(f"/runs/{run}/items/{index}/outputs/copy") == data.encode()
            )
            found["lost"] += not is_whole
            found["recorded twice"] += outcomes.count("succeeded") > 1
            found["retried"] += len(outcomes) > 1
            if not is_whole or outcomes != ["succeeded"]:
                print(f"run {run}: {item}")
    return found


def left_behind(daemon: Daemon, backend: Backend) -> list:
    def look() -> list:
        own = (daemon.state / "work/far").rglob("*")
        return backend.leftovers() + [path for path in own if path.is_file()]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not look())
    return look()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=BACKENDS)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=60, help="stop killing after this long")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are taken down
    with (
        tempfile.TemporaryDirectory() as scratch,
        Receiver() as witness,
        BACKENDS[options.backend](Path(scratch)) as backend,
        Daemon(Path(scratch, "daemon"), backend.config).start() as daemon,
    ):
        address = backend.address_of(urlsplit(witness.url).port or 0)

        def sweep(items_per_job: int) -> str:
            return SWEEP.format(
                image=backend.image, address=address, items_per_job=items_per_job, last=ITEMS - 1
            )

        kills, runs = kill_at_random(daemon, sweep, options)
        found = audit(daemon, runs)
        executions = Counter(map(tuple, witness.messages))
        found["run twice"] = sum(count > 1 for count in executions.values())
        found["never run"] = len(runs) * ITEMS - len(executions)
        found["left behind"] = len(left := left_behind(daemon, backend))
    print(f"{kills} kills, seed {options.seed}: {len(runs)} runs of {ITEMS} items")
    print(", ".join(f"{count} {what}" for what, count in found.items()), *left, sep="\n")
    raise SystemExit(any(found.values()))


if __name__ == "__main__":
    main()
