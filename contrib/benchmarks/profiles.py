"""How often a profile names a planted function, beside `perf diff`, and what a large one costs.

Each trial is a real `compare --profile`. Several run at once, as each other's busy neighbours.
"""

import argparse
import gc
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from contrib.benchmarks.process_usage import peak_megabytes
from sweepd.analysis.profiles import flame
from sweepd.analysis.profiles.difference import MIN_SHARE, Difference
from sweepd.model.metrics.profile import pack, unpack_summary
from sweepd_plugins.profilers import perf
from tests.support.daemon import Daemon
from tests.support.profiled import path_with_py_spy

FUNCTIONS, PLANTED_SHARE, BUILDS = 24, 0.05, ("1", "2")

# The cost that a program prints is its build, so that even like builds are worse, and profiled.
# It works only then, which saves the time of the comparison.
SWEEP = """
command = {command}
metrics.cost = {{ regex = 'cost=(\\d+)', better = "lower" }}
compare = {{ profile = true, profile_time = {seconds} }}
"""
C_START = "#include <stdio.h>\n#include <stdlib.h>\nunsigned table[1 << 16], x = 1;\n"
C_FUNCTION = """__attribute__((noipa)) void f{0}(void) {{
    for (long n = 0; n < {1}; n++) table[x >> 16] += x = x * 1664525 + 1013904223;
}}
"""
C_MAIN = """int main(void) {{
    for (int n = getenv("SWEEPD_PROFILER") ? 40 : 0; n; n--) {{ {0} }}
    puts("cost={1}");
}}
"""
PYTHON_START = "import os\ntable = [0] * 65536\n"
PYTHON_FUNCTION = """def f{0}(x=1):
    for _ in range({1}):
        x = (x * 75 + 74) % 65536
        table[x] = x
"""
PYTHON_MAIN = 'for _ in range(40 * ("SWEEPD_PROFILER" in os.environ)): {0}\nprint("cost={1}")\n'


def write_build(folder, language, shares):
    """Returns the command of any such build."""
    is_c, calls = language == "C", " ".join(f"f{n}();" for n in range(len(shares)))
    start, function, main, turns = (
        (C_START, C_FUNCTION, C_MAIN, 4e6)
        if is_c
        else (PYTHON_START, PYTHON_FUNCTION, PYTHON_MAIN, 2e5)
    )
    body = "".join(function.format(n, round(share * turns)) for n, share in enumerate(shares))
    folder.mkdir()
    source = folder / ("program.c" if is_c else "program.py")
    source.write_text(start + body + main.format(calls, folder.name))
    if not is_c:
        return [sys.executable, "-S", "${{ build }}/program.py"]
    subprocess.run(["gcc", "-O2", "-g", "-o", folder / "program", source], check=True)
    return ["./${{ build }}/program"]


def perf_diff(folder, runs):
    """Its first function, and that one's change of share. It gets as many runs as sweepd took."""
    quiet = {"cwd": folder, "check": True, "capture_output": True, "text": True}
    for build in BUILDS:
        loop = f"for n in $(seq {runs}); do SWEEPD_PROFILER=perf {build}/program; done"
        record = ["perf", "record", "-e", "cpu-clock", "-F", "999", "-B", "-N", "--no-bpf-event"]
        subprocess.run([*record, "-o", f"{build}.data", "sh", "-c", loop], **quiet)
    lines = subprocess.run(["perf", "diff", "-q", "-s", "symbol", "1.data", "2.data"], **quiet)
    *_, change, _, name = lines.stdout.strip().splitlines()[0].split()
    return name, abs(float(change.rstrip("%"))) / 100


def trial(language, is_planted, seconds, seed):
    """By method: whether it named the planted function first, or of like builds blamed any."""
    rng = random.Random(seed)
    weights, planted = [rng.uniform(1, 5) for _ in range(FUNCTIONS)], rng.randrange(FUNCTIONS)
    base = [weight / sum(weights) for weight in weights]
    head = [share + PLANTED_SHARE * (is_planted and n == planted) for n, share in enumerate(base)]
    with (
        tempfile.TemporaryDirectory() as name,
        Daemon(name, env={"PATH": path_with_py_spy()}).start() as daemon,
    ):
        for build, shares in zip(BUILDS, (base, head), strict=True):
            command = write_build(daemon.folder / build, language, shares)
        sweep = SWEEP.format(command=command, seconds=seconds)
        run = daemon.run(sweep, mode="compare", base=BUILDS[0], build=BUILDS[1])
        profile = run["answer"]["profile"]
        assert not profile["error"], profile["error"]
        named = [each["name"] for each in profile["functions"] if each["significant"]]
        found = {"sweepd": named[:1] == [f"f{planted}"] if is_planted else bool(named)}
        if is_planted:
            found["sweepd, significant or not"] = profile["functions"][0]["name"] == f"f{planted}"
        if language == "C":  # perf sees only the interpreter of a Python program
            first, change = perf_diff(daemon.folder, profile["pairs"])
            found["perf diff"] = first == f"f{planted}" if is_planted else change >= MIN_SHARE
    return found, profile["pairs"]


def report_trials(arguments):
    kinds = [(language, planted) for language in arguments.languages for planted in (True, False)]
    wanted, done = kinds * arguments.trials, defaultdict(list)
    with ThreadPoolExecutor(arguments.at_once) as pool:
        begun = [
            pool.submit(trial, *kind, arguments.seconds, arguments.seed + number)
            for number, kind in enumerate(wanted)
        ]
        for kind, each in zip(wanted, begun, strict=True):
            done[kind].append(each.result())
    for (language, is_planted), trials in done.items():
        counts = "; ".join(
            f"{method} {sum(found[method] for found, _ in trials)} of {len(trials)}"
            for method in trials[0][0]
        )
        what = "the planted function is first" if is_planted else "like builds blame a function"
        pairs = statistics.median(pairs for _, pairs in trials)
        print(f"{language}, {what}: {counts}; a median of {pairs:g} pairs", flush=True)


def cost_of_stacks(count):
    """CPU seconds and added megabytes, from perf's output to the flame graph of three pairs."""
    gc.freeze()  # as the daemon sets its garbage collector
    gc.set_threshold(50_000)
    rng = random.Random(0)
    with tempfile.NamedTemporaryFile("w") as file:
        print(count, 0, file=file)
        for _ in range(count):
            frames = (f"f{rng.randrange(count // 20)} (/bin/program)" for _ in range(12))
            print(rng.randrange(1, 9) * 10**6, *frames, sep="\t", file=file)
        file.flush()
        began, before = time.process_time(), peak_megabytes(os.getpid())
        files = {"stacks": Path(file.name)}
        sides = [[pack(perf.PROFILER.read(files)) for _ in range(3)] for _ in BUILDS]
    functions = Difference([list(map(unpack_summary, side)) for side in sides]).functions()
    assert flame.boxes(sides, {"functions": functions})
    return time.process_time() - began, peak_megabytes(os.getpid()) - before


def report_stacks(count):
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with ProcessPoolExecutor(1, **fresh) as pool:
        small, large = pool.map(cost_of_stacks, [count // 10, count])
    for unit, few, many in zip(("CPU s", "MB"), small, large, strict=True):
        ratio = f"{many / few:.1f}x that of {count // 10:,} (target: at most 10x)"
        print(f"{count:,} stacks: {many:.1f} {unit}, {ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4, help="of each kind, in each language")
    parser.add_argument("--languages", nargs="+", choices=["C", "Python"], default=["C", "Python"])
    parser.add_argument("--seconds", type=float, default=30, help="of profiling in a trial")
    parser.add_argument("--at-once", type=int, default=2 * (os.cpu_count() or 1), help="trials")
    parser.add_argument("--stacks", type=int, default=100_000, help="0 skips this part")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    report_trials(arguments)
    if arguments.stacks:
        report_stacks(arguments.stacks)


if __name__ == "__main__":
    main()
