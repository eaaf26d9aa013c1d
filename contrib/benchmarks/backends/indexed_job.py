"""No-op items on Kubernetes, beside a bare Indexed Job of no-op pods in the same run.

It starts the tests' cluster, or uses the one in $SWEEPD_TEST_KUBECONFIG.

The bare Job is timed from its creation to `Complete`. sweepd is timed for the whole of
`sweepd run`, which also pins the image, collects every log and deletes what it made.
"""

import argparse
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contrib.benchmarks.backends.noop_run import time_noop_run
from sweepd_plugins.executors.kubernetes.pods import condition
from tests.support.daemon import Daemon, wait_for
from tests.support.kube.cluster import running_cluster
from tests.support.kube.namespace import Namespace

COMMAND = ["echo", "done"]


def bare_job(kube: Namespace, pods: int) -> float:
    container = {"name": "main", "image": kube.image, "command": COMMAND}
    spec = {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
    }
    path = f"{kube.path('jobs', 'batch/v1')}/bare"
    start = time.perf_counter()
    kube.create("Job", "bare", "batch/v1", spec=spec)
    while not condition(job := kube.api.get(path), "Complete"):
        assert not condition(job, "Failed"), job["status"]
        time.sleep(0.25)
    took = time.perf_counter() - start
    kube.api.delete(path)
    return took


def sweep(kube: Namespace, daemon: Daemon, items: int, items_per_job: int) -> float:
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        command = {COMMAND}
        items_per_job = {items_per_job}
        matrix.n = {{ range = [1, {items}] }}
    """
    return time_noop_run(daemon, text, items)


def report(what: str, ratios: list[float], target: str) -> None:
    median, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{what:28}{median:7.2f}x the bare Job's  ({spread}; target: {target})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=100)
    parser.add_argument("--items", type=int, default=2000, help="with items_per_job; 0 skips it")
    parser.add_argument("--items-per-job", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--settle", type=float, default=10, help="seconds for the node to tidy up")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_cluster() as cluster,
        Namespace(cluster, Path(scratch, "kube")) as kube,
        Daemon(scratch, kube.config_toml()).start() as daemon,
    ):
        contenders: dict[str, Callable[[], float]] = {
            "bare Job": lambda: bare_job(kube, options.pods),
            "a pod for each item": lambda: sweep(kube, daemon, options.pods, 1),
            "items_per_job": lambda: sweep(kube, daemon, options.items, options.items_per_job),
        }
        if not options.items:
            del contenders["items_per_job"]
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(options.rounds):
            for name in reversed(contenders) if number % 2 else contenders:
                times[name].append(contenders[name]())
                print(f"round {number}: {name}: {times[name][-1]:.1f} s", flush=True)
                wait_for(lambda: not kube.leftovers(), "pods to be deleted")
                time.sleep(options.settle)

    def ratios(name: str) -> list[float]:
        return [ours / theirs for ours, theirs in zip(times[name], times["bare Job"], strict=True)]

    report("a pod for each item, time", ratios("a pod for each item"), "at most 1.1x")
    if options.items:
        rates = [options.items / options.pods / ratio for ratio in ratios("items_per_job")]
        report("items_per_job, rate", rates, "at least 20x")


if __name__ == "__main__":
    main()
