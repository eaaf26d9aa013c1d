"""No-op items on the local executor, beside xargs and the latest release in the same run."""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sweepd
import sweepd_plugins
from tests.support.releases import RELEASES, install

Contender = Callable[[int, Path], dict[str, float]]


def seconds(command: str, environment: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        command, shell=True, env=environment, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - start, done.stdout


def small_environment(home: Path) -> dict[str, str]:
    """Every contender gets the same variables, whose size is part of each exec."""
    own = {"SWEEPD_CONFIG": f"{home}/config.toml", "SWEEPD_STATE_DIR": f"{home}/state"}
    return {"PATH": os.environ["PATH"], "HOME": str(home)} | own


def time_tool(name: str, command: str, items: int, home: Path) -> dict[str, float]:
    return {name: seconds(f"seq {items} | {command} /bin/true", small_environment(home))[0]}


def time_sweepd(name: str, python: str | Path, items: int, home: Path) -> dict[str, float]:
    command, environment, times = f"{python} -m sweepd", small_environment(home), {}
    (home / "config.toml").write_text("[executors.local]\nslots = 2\n")
    (home / "noop.toml").write_text(
        f'command = ["/bin/true"]\ncache = true\n[matrix]\nn = {{ range = [1, {items}] }}\n'
    )
    seconds(f"{command} list", environment)
    try:
        for label, cached in ((name, 0), (f"{name}, all cached", items)):
            times[label], record = seconds(f"{command} run {home}/noop.toml --json", environment)
            counts = json.loads(record)["counts"]
            assert (counts["succeeded"], counts["cached"]) == (items, cached), counts
    finally:
        seconds(f"{command} stop", environment)
    return times


def one_round(contenders: list[Contender], number: int, items: int) -> dict[str, float]:
    """Each round begins with another contender, so that drift favours none."""
    first, times = number % len(contenders), {}
    for contender in contenders[first:] + contenders[:first]:
        with tempfile.TemporaryDirectory() as home:
            times |= contender(items, Path(home))
    return times


def ratio(rounds: list[dict[str, float]], name: str, baseline: str) -> str:
    ratios = [times[name] / times[baseline] for times in rounds if name in times]
    return f"{statistics.median(ratios):8.3f}x {baseline} ({min(ratios):.3f} to {max(ratios):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parallel", action="store_true", help="time GNU parallel too, once")
    arguments = parser.parse_args()
    if arguments.parallel and not shutil.which("parallel"):
        parser.error("GNU parallel is not installed")
    # The release is compiled as it is installed, and neither should pay for that while timed.
    for package in (sweepd, sweepd_plugins):
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        contenders: list[Contender] = [
            partial(time_tool, "xargs", "xargs -P2 -n1"),
            partial(time_sweepd, "released", install(RELEASES[-1], scratch).python),
            partial(time_sweepd, "today", sys.executable),
        ]
        rounds = [one_round(contenders, n, arguments.items) for n in range(arguments.rounds)]
        if arguments.parallel:
            rounds[-1] |= time_tool("GNU parallel", "parallel -j2", arguments.items, Path(scratch))
    for name in dict.fromkeys(name for times in rounds for name in times):
        median = statistics.median(times[name] for times in rounds if name in times)
        line = f"{name:22}{median:8.2f} s {ratio(rounds, name, 'xargs')}"
        if name.startswith("today"):
            line += ratio(rounds, name, name.replace("today", "released"))
        print(line)


if __name__ == "__main__":
    main()
