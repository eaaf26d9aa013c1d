"""AWS Batch, on the stand-in: the calls of an idle poll, and a large sweep under faults."""

import argparse
import tempfile
import time
from pathlib import Path

import tests.conftest  # noqa: F401  (dummy credentials)
from sweepd.plugin import ExecutorContext
from sweepd.testing.executor_driver import Driver
from sweepd_plugins.executors.aws_batch import BatchSettings
from sweepd_plugins.executors.aws_batch.executor import MAX_ARRAY_SIZE, BatchExecutor
from tests.support.aws_batch.scenario import weather_the_storm
from tests.support.aws_batch.server import FakeBatch
from tests.support.daemon import Daemon
from tests.support.minio import Minio


def idle_poll(folder: Path, minio: Minio, size: int) -> None:
    with FakeBatch(folder / "idle", minio) as aws:
        aws.fleet.fate = lambda job: {"stuck": ""}
        context = ExecutorContext(name="aws", scratch=folder / "scratch", storage=minio.storage())
        shape = {"settings": BatchSettings(), "image": aws.image}
        driver = Driver(lambda lent: BatchExecutor(aws.config(), lent), context, folder, shape)
        launch = driver.prepare(*[[{"argv": ["true"]}]] * size)
        launch.submit()
        launch.poll()
        aws.calls.clear()
        launch.poll()
        print(
            f"an idle poll of {size} children: {aws.calls.total()} calls, "
            f"where describing each would take {-(-size // 100)}"
        )


def storm(folder: Path, minio: Minio, items: int) -> None:
    with FakeBatch(folder / "storm", minio) as aws:
        config = aws.config_toml("aws", poll_interval=5, lost_after=10) + minio.config()
        with Daemon(folder / "daemon", config).start() as daemon:
            start = time.monotonic()
            tally = weather_the_storm(daemon, aws, items, seconds=7200)
    print(
        f"{items} items each ended once, in {time.monotonic() - start:.0f} s: {tally.cached} "
        f"cached, {tally.children} children, {tally.reclaimed} reclaimed of which {tally.retried} "
        f"cost a retry; {len(aws.submitted)} submissions and {aws.calls.total()} calls in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_001)
    items = parser.parse_args().items
    with tempfile.TemporaryDirectory() as name, Minio(Path(name, "minio")) as minio:
        idle_poll(Path(name), minio, min(items, MAX_ARRAY_SIZE))
        storm(Path(name), minio, items)


if __name__ == "__main__":
    main()
