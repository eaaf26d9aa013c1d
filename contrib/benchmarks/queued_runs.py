"""The CPU time of one pass with 400 runs that wait their turn, beside 100."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator

from tests.support.simulation.world import World


def pass_seconds(world: World) -> float:
    start = time.process_time()
    assert world.engine.run_pass()
    return time.process_time() - start


@contextlib.contextmanager
def queue_of(runs: int, sweep: str) -> Iterator[World]:
    with (
        tempfile.TemporaryDirectory() as folder,
        World(folder, lambda run, task: {"seconds": 1e9}) as world,
    ):
        for number in range(runs):
            world.submit(sweep, f"sweep{number}")
        world.run_for(5)
        yield world


def main() -> None:
    for name, sweep in (("slot", "matrix.n = [1, 2]"), ("lock", "locks = ['db']\ncache = true")):
        with queue_of(100, sweep) as short, queue_of(400, sweep) as long:
            times = [(pass_seconds(short), pass_seconds(long)) for _ in range(100)]
        few, many = map(statistics.median, zip(*times, strict=True))
        print(
            f"waiting for a {name}: {1e3 * few:.1f} ms with 100 runs, "
            f"{1e3 * many:.1f} ms with 400, {many / few:.1f}x"
        )


if __name__ == "__main__":
    main()
