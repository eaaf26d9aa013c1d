"""50 cached items that share many input files, beside 5 items that share as many."""

import argparse
import statistics
import tempfile
import time

from tests.support.daemon import Daemon


def seconds(items: int, files: int) -> float:
    """With a new daemon and new files, so that nothing has been hashed before."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder, "[executors.local]\nslots = 2").start() as daemon,
    ):
        for number in range(files):
            daemon.write(f"data/{number % 100}/{number}", f"{number}\n" * 100)
        time.sleep(2.5)  # a file that has only just been written is hashed at every look
        sweep = (
            f'command = ["true"]\ncache = true\ninputs = ["data"]\nmatrix.n.range = [1, {items}]'
        )
        start = time.perf_counter()
        run = daemon.run(sweep)
        took = time.perf_counter() - start
        assert run["counts"]["succeeded"] == daemon.run(sweep)["counts"]["cached"] == items
        return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rounds = [[seconds(n, arguments.files) for n in (5, 50)] for _ in range(arguments.rounds)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    print(f"5 items: {few:.2f} s; 50 items: {many:.2f} s, {many / few:.2f}x")


if __name__ == "__main__":
    main()
