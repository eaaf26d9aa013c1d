"""No-op items on Slurm, beside a bare `sbatch --array --wait` in the same run.

It starts the tests' cluster, which needs root. sweepd is timed for the whole of `sweepd run`, and
stores every item's status and log. `--wait` looks at its job ever more seldom, which flatters
sweepd, so the bare array is also timed to the moment when its last task printed.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from contrib.benchmarks.backends.noop_run import time_noop_run
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.slurm_cluster import SlurmCluster


def bare_array(slurm: SlurmCluster, jobs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--array=1-{jobs}", f"--output={folder}/%a", "--wait"]
        start = time.time()
        slurm.run("sbatch", *flags, "--wrap=echo done")
        took, logs = time.time() - start, list(Path(folder).iterdir())
        assert [log.read_text() for log in logs] == ["done\n"] * jobs
        return took, max(log.stat().st_mtime for log in logs) - start


def sweep(daemon: Daemon, items: int, items_per_job: int) -> float:
    text = f"""
        executor = "hpc"
        command = ["echo", "done"]
        items_per_job = {items_per_job}
        matrix.n.range = [1, {items}]
    """
    return time_noop_run(daemon, text, items)


def summary(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--items", type=int, default=5000, help="for the run with items_per_job")
    parser.add_argument("--items-per-job", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    rounds = []
    with tempfile.TemporaryDirectory() as scratch, SlurmCluster() as slurm:
        shared = Path(scratch, "shared")
        config = executor_toml("hpc", "slurm", **slurm.config(shared))
        with Daemon(scratch, config).start() as daemon:
            for number in range(options.rounds):
                bare = bare_array(slurm, options.jobs)
                single = sweep(daemon, options.jobs, 1)
                packed = sweep(daemon, options.items, options.items_per_job)
                wait_for(lambda: not slurm.leftovers(shared), "the cluster to be clean")
                print(
                    f"round {number}: bare {bare[0]:.1f} s, its last task {bare[1]:.1f} s; "
                    f"a job each {single:.1f} s; items_per_job {packed:.1f} s",
                    flush=True,
                )
                rounds.append((bare, single, packed))
    for at, baseline in enumerate(["sbatch --wait", "its last task"]):
        times = [single / bare[at] for bare, single, _ in rounds]
        rates = [options.items / packed * bare[at] / options.jobs for bare, _, packed in rounds]
        print(
            f"beside {baseline}: time {summary(times)}; with items_per_job, rate {summary(rates)}"
        )
    print("the targets are 1.15x and 20x")


if __name__ == "__main__":
    main()
