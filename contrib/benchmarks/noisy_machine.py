"""Verdicts on real processes beside busy neighbours, with hyperfine as the baseline.

Each line gets a share of --minutes. It starts trials until that is spent or --trials are done, and
finishes all that it starts. For larger counts: --minutes 60 --trials 60.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from contrib.benchmarks.noisy import bench
from tests.support.commits import Commits

ROOT = Path(__file__).parents[2]
CORES = len(os.sched_getaffinity(0))
SECONDS_OF_ROW = {
    "slowdown": 85,
    "like": 70,
    "instructions": 8,
    "gate": 22,
    "bisect": 130,
    "race": 25,
}
"""Their shares of the time. What a line leaves unspent, or overspends, goes to those after it."""
STEP, COMMITS = 0.05, 64


class Rows:
    """Each gives its lines: a title, a share of the row's time, and one trial.

    A trial takes a command, and returns its outcome and the pairs or runs that it took.
    """

    def __init__(self, folder, sweepd, program, commands):
        self.folder, self.sweepd = folder, sweepd
        self.program, self.commands = program, commands
        self.numbers = itertools.count()

    def sweep(self, text):
        path = self.folder / f"sweep{next(self.numbers)}.toml"
        path.write_text(text)
        return path

    def compare(self, flags, change, command):
        sweep = self.sweep(f"command = {json.dumps([*command.argv, '${{ build }}'])}")
        # Two names for like builds, and of one length, so that only the work differs.
        base, head = f"+{command.units:07}", f"0{command.slower(change):07}"
        answer = self.sweepd.json("compare", sweep, base, head, *flags)
        return answer["verdict"], answer["comparisons"][0]["pairs"]

    def hyperfine(self, change, command):
        texts = [command.text(command.units), command.text(command.slower(change))]
        base, head = bench.hyperfine(*texts)
        return bench.hyperfine_verdict(base, head), len(base["times"])

    def slowdown(self):
        """A 2% slowdown, with min_effect 0.5%. Target: 95% worse, in a median of 20 pairs"""
        flags = ["--duet", "--min-effect", "0.5%"]
        yield "--duet", 0.85, partial(self.compare, flags, 0.02)
        yield "hyperfine", 0.15, partial(self.hyperfine, 0.02)

    def like(self):
        """Like builds. Target: 95% same, and at most 5% worse or better"""
        yield "--duet", 0.8, partial(self.compare, ["--duet"], 0)
        yield "hyperfine", 0.2, partial(self.hyperfine, 0)

    def instructions(self):
        """0.5% more work, with min_effect 0.2%. Target: worse, in 2 pairs"""
        flags = ["--metric", "instructions", "--min-effect", "0.2%"]
        yield "--metric instructions", 1, partial(self.compare, flags, 0.005)

    def gate(self):
        """50 metrics with 0.5 to 5% of drawn noise. Target: 90% pass; with one at +15%, none"""
        rules = "".join(
            f"metrics.m{n} = {{ regex = 'm{n}=(\\S+)', better = 'lower', gate = true }}\n"
            for n in range(50)
        )
        argv = json.dumps([self.program, "metrics", "${{ build }}"])
        sweep = self.sweep(f"command = {argv}\n{rules}")

        def trial(head, flags, _):
            answer = self.sweepd.json("compare", sweep, "00", head, *flags)
            outcome = {"within": "pass", "same": "pass", "better": "pass"}.get(answer["verdict"])
            return outcome or answer["verdict"], answer["comparisons"][0]["pairs"]

        flags = ["--tolerance", "5%"]
        yield "--tolerance 5%", 0.5, partial(trial, "0", flags)
        yield "the same, one at +15%", 0.5, partial(trial, "15", flags)

    def bisect(self):
        """A 5% step in 64 commits. Target: 19 of 20 right, and none wrong"""

        def trial(flags, command):
            repository = Commits(self.folder, f"repository{next(self.numbers)}")
            step = random.randrange(1, COMMITS + 1)
            costs = [command.units] * step + [command.slower(STEP)] * (COMMITS + 1 - step)
            ids = repository.add(*costs)
            script = json.dumps(f'exec {shlex.join(command.argv)} "$(<cost)"')
            sweep = self.sweep(f"script = {script}\nsource.git = '{repository.path}'")
            answer = self.sweepd.json("bisect", sweep, ids[0], ids[-1], *flags)
            outcome = {ids[step]: "right", None: "no culprit"}.get(answer["culprit"], "wrong")
            return outcome, self.sweepd.json("show", answer["run"])["counts"]["total"] / 2

        yield "--duet", 1, partial(trial, ["--duet"])


def run_line(trial, commands, most, seconds):
    """One trial on each core at once. Those trials are more neighbours to each other."""
    deadline, numbers, results = time.monotonic() + seconds, itertools.count(), []
    first, fewest = random.randrange(len(commands)), min(CORES, most)

    def work():
        while (number := next(numbers)) < most and (number < fewest or time.monotonic() < deadline):
            results.append(trial(commands[(first + number) % len(commands)]))

    with ThreadPoolExecutor(CORES) as pool:
        for worker in [pool.submit(work) for _ in range(CORES)]:
            worker.result()
    outcomes = Counter(outcome for outcome, _ in results).most_common()
    counts = ", ".join(f"{outcome} {count} of {len(results)}" for outcome, count in outcomes)
    return f"{counts}; a median of {statistics.median(pairs for _, pairs in results):g} pairs"


def record_noise(commands, seconds, path):
    """Each command's CPU times, back to back."""

    def times(command):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            yield command.cpu_seconds(command.units)

    with ThreadPoolExecutor(len(commands)) as pool:
        recorded = pool.map(lambda command: (command.name, list(times(command))), commands)
        path.write_text(json.dumps(dict(recorded)))


def race(recording, repeats):
    print("race: 20 candidates with a lead of 2%, in 200 runs, on CPU noise. Target: 70%")
    script = ROOT / "contrib/benchmarks/noisy/replay.py"
    methods = {"race": [], "equal runs": ["--equal"]}
    for source, path in {"kept": script.with_name("busy-vm.json"), "fresh": recording}.items():
        started = {
            name: subprocess.Popen(
                [sys.executable, script, path, "--repeats", str(repeats), *flags],
                env={"PYTHONPATH": str(ROOT)},
                stdout=subprocess.PIPE,
                text=True,
            )
            for name, flags in methods.items()
        }
        for name, process in started.items():
            print(f"  {f'{name}, {source} noise':24}{process.communicate()[0].strip()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=SECONDS_OF_ROW, default=list(SECONDS_OF_ROW))
    parser.add_argument("--minutes", type=float, default=6.5, help="for all the chosen rows")
    parser.add_argument("--trials", type=int, default=20, help="the most for each line")
    parser.add_argument("--neighbours", type=int, default=CORES)
    parser.add_argument("--no-baselines", action="store_true")
    arguments = parser.parse_args()
    bench.need("gcc", "git", "hyperfine")
    end = time.monotonic() + 60 * arguments.minutes
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        program, commands = bench.build(folder)
        sweepd = stack.enter_context(bench.Sweepd(sys.executable, folder / "daemon"))
        rows = Rows(folder, sweepd, program, commands)
        lines = [
            (row, title, share * SECONDS_OF_ROW[row], trial)
            for row in arguments.rows
            if row != "race"
            for title, share, trial in getattr(rows, row)()
            if not (arguments.no_baselines and title == "hyperfine")
        ]
        has_race = "race" in arguments.rows
        weight = sum(line[2] for line in lines) + SECONDS_OF_ROW["race"] * has_race
        with bench.neighbours(program, arguments.neighbours):
            for row, own in itertools.groupby(lines, lambda line: line[0]):
                print(f"{row}: {getattr(rows, row).__doc__}")
                for _, title, share, trial in own:
                    began = time.monotonic()
                    said = run_line(
                        trial, commands, arguments.trials, (end - began) * share / weight
                    )
                    print(f"  {title:24}{said} ({time.monotonic() - began:.0f} s)", flush=True)
                    weight -= share
            if has_race:
                seconds = min(max(end - time.monotonic(), 20), 3 * arguments.trials)
                record_noise(commands, seconds, folder / "noise.json")
        if has_race:
            race(folder / "noise.json", 5 * arguments.trials)


if __name__ == "__main__":
    main()
