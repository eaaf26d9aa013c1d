"""No-op items on the local executor, beside xargs and GNU parallel in the same run."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(command: str, environment: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        command, shell=True, env=environment, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - start, done.stdout


def one_round(items: int, with_parallel: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, sweepd = Path(scratch), f"{sys.executable} -m sweepd"
        (folder / "config.toml").write_text('state_dir = "state"\n[executors.local]\nslots = 2\n')
        (folder / "noop.toml").write_text(
            f'command = ["/bin/true"]\ncache = true\n[matrix]\nn = {{ range = [1, {items}] }}\n'
        )
        own = {"SWEEPD_CONFIG": f"{folder}/config.toml", "SWEEPD_STATE_DIR": f"{folder}/state"}
        # Every contender gets the same small environment, whose size is part of each exec.
        environment = {"PATH": os.environ["PATH"], "HOME": scratch} | own
        seconds(f"{sweepd} list", environment)
        try:
            times = {"xargs": seconds(f"seq {items} | xargs -P2 -n1 /bin/true", environment)[0]}
            for name, cached in (("sweepd", 0), ("sweepd, all cached", items)):
                times[name], record = seconds(
                    f"{sweepd} run {folder}/noop.toml --json", environment
                )
                counts = json.loads(record)["counts"]
                assert (counts["succeeded"], counts["cached"]) == (items, cached), counts
        finally:
            seconds(f"{sweepd} stop", environment)
        if with_parallel:
            times["GNU parallel"] = seconds(f"seq {items} | parallel -j2 /bin/true", environment)[0]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parallel", action="store_true", help="time GNU parallel too, once")
    arguments = parser.parse_args()
    if arguments.parallel and not shutil.which("parallel"):
        parser.error("GNU parallel is not installed")
    rounds = [
        one_round(arguments.items, arguments.parallel and not number)
        for number in range(arguments.rounds)
    ]
    for name in rounds[0]:
        ratios = [times[name] / times["xargs"] for times in rounds if name in times]
        median = statistics.median(times[name] for times in rounds if name in times)
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"{name:20}{median:8.2f} s {statistics.median(ratios):8.3f}x xargs  ({spread})")


if __name__ == "__main__":
    main()
