"""`sweepd compare main` on generated suites, with default settings and beside busy neighbours.

    python -m contrib.benchmarks.suites verdicts --harness pytest go --benchmarks 10 --trials 2
    python -m contrib.benchmarks.suites commits --repository ~/src/project

Builds are kept before anything is timed, for sweepd and for the tools that it is set against.
"""

import argparse
import contextlib
import csv
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from contrib.benchmarks.generated_suites import PROJECTS, name
from contrib.benchmarks.noisy import bench

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
CASE = re.compile(r"case\d{4}")
PASSES = ("same", "within", "better")


class Repository:
    """A git repository, with a daemon and a home of its own for the tools that are run in it."""

    def __init__(self, parent: Path) -> None:
        home = Path(tempfile.mkdtemp(dir=parent))
        self.folder, self.state = home / "project", home / "state"
        self.folder.mkdir()
        (home / "config.toml").touch()
        own = {"SWEEPD_CONFIG": f"{home}/config.toml", "SWEEPD_STATE_DIR": str(self.state)}
        self.env = os.environ | own | {"PATH": PATH}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shell("sweepd stop")

    def shell(self, command: str, allowed=(0,)) -> tuple[float, str]:
        """Return the seconds that a command takes, and what it prints."""
        started = time.perf_counter()
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        if done.returncode not in allowed:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return time.perf_counter() - started, done.stdout

    def compare(self, arguments: str = "main") -> tuple[float, dict]:
        seconds, text = self.shell(f"sweepd --json compare {arguments}", allowed=(0, 3, 4))
        return seconds, json.loads(text)


class Generated(Repository):
    """Its branch `harmless` edits a comment, and `slower` makes one benchmark do 10% more work."""

    def __init__(self, parent: Path, harness: str, count: int, seed: int) -> None:
        super().__init__(parent)
        self.project = PROJECTS[harness]
        sizes = self.project.sizes(count)
        # In the smallest benchmarks, the call costs too much for 10% more work to be 10% slower.
        large = [n for n, size in enumerate(sizes) if size > self.project.largest / 300]
        planted = random.Random(seed).choice(large)
        self.planted = name(planted)
        slower = [size * 11 // 10 if n == planted else size for n, size in enumerate(sizes)]
        files, slower_files = self.project.files(sizes), self.project.files(slower)
        source = next(path for path in files if files[path] != slower_files[path])
        comment = "#" if source.endswith(".py") else "//"
        self.shell("git init -qb main && git config user.name a && git config user.email a@a.test")
        (self.folder / ".git/info/exclude").write_text(
            "__pycache__\n.asv\n.benchmarks\nbuild\ntarget\nCargo.lock\n"
        )
        self._commit(files)
        self.shell("git checkout -qb harmless")
        self._commit({source: f"{comment} A harmless change.\n{files[source]}"})
        self.shell("git checkout -qb slower main")
        self._commit(slower_files)

    def _commit(self, files: dict[str, str]) -> None:
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        self.shell("git add -A && git commit -qm change")

    def keep_builds(self, *branches: str) -> None:
        for branch in branches:
            self.compare(f"main {branch} --only 'benchmark=*{name(0)}*'")

    def is_right(self, branch: str, worse: set[str]) -> bool:
        return worse == ({self.planted} if branch == "slower" else set())

    def verdict(self, branch: str, options: str = "") -> tuple[float, bool]:
        """Return the seconds that a comparison takes, and whether its answer is right."""
        seconds, answer = self.compare(f"main {branch} {options}")
        worse = {CASE.search(each)[0] for each in called_worse(answer)}
        passes = answer["verdict"] in PASSES
        return seconds, self.is_right(branch, worse) and passes == (branch == "harmless")


def called_worse(answer: dict) -> dict[str, float]:
    rows = [row for row in answer["comparisons"] if row["verdict"] == "worse"]
    return {row["params"]["benchmark"]: row["change"] for row in rows}


def spread(values, unit):
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def verdicts(parent, busy, arguments):
    """A verdict beside one plain run. Target: 1x, aiming at 0.4x, and right 19 times in 20"""
    for harness in arguments.harness:
        with Generated(parent, harness, arguments.benchmarks, arguments.seed) as repository:
            repository.keep_builds("harmless", "slower")
            repository.shell(repository.project.build)
            with busy():
                plain = repository.shell(repository.project.plain_run)[0]
                yield f"{harness}: a plain run takes {plain:.1f} s"
                for branch in ("harmless", "slower"):
                    trials = [repository.verdict(branch) for _ in range(arguments.trials)]
                    ratios = spread([seconds / plain for seconds, _ in trials], "x")
                    right = sum(is_right for _, is_right in trials)
                    yield f"{harness}, {branch}: {ratios}, right {right} of {len(trials)}"


def asv_continuous(repository, branch, options=""):
    command = f"{sys.executable} -m asv continuous --factor 1.05 {options} main {branch}"
    seconds, text = repository.shell(command, allowed=(0, 1))
    rows = [line for line in text.splitlines() if re.match(r"\W*\+ ", line)]
    return seconds, {match[0] for row in rows if (match := CASE.search(row))}


def benchstat(repository, branch, runs=10):
    for side in ("main", branch):
        repository.shell(f"git checkout -q {side} && go test -c -o ../{side}.test")
    one_of_each = "; ".join(
        f"../{side}.test -test.bench . >>../{side}.txt" for side in ("main", branch)
    )
    seconds, text = repository.shell(
        f"rm -f ../*.txt; for run in $(seq {runs}); do {one_of_each}; done; "
        f"benchstat -format csv ../main.txt ../{branch}.txt"
    )
    # As with sweepd's tolerance, a change counts only above 5%.
    rows = [row for row in csv.reader(text.splitlines()) if len(row) > 5 and CASE.search(row[0])]
    slower = [row for row in rows if row[5].startswith("+") and float(row[5].rstrip("%")) > 5]
    return seconds, {CASE.search(row[0])[0] for row in slower}


def peers(parent, busy, arguments):
    """Beside `asv continuous` and benchstat. Target: 0.2x their time, with fewer wrong calls"""
    for harness, peer in (("asv", asv_continuous), ("go", benchstat)):
        if harness not in arguments.harness:
            continue
        if peer is benchstat and not shutil.which("benchstat", path=PATH):
            yield "benchstat: not run; go install golang.org/x/perf/cmd/benchstat@latest"
            continue
        with Generated(parent, harness, arguments.benchmarks, arguments.seed) as repository:
            repository.keep_builds("harmless", "slower")
            repository.shell(repository.project.build)
            for branch in ("harmless", "slower") if peer is asv_continuous else ():
                peer(repository, branch, f"--quick --bench {name(0)}")
            ratios, wrong, peer_wrong = [], 0, 0
            with busy():
                for branch in ("harmless", "slower") * arguments.peer_trials:
                    seconds, is_right = repository.verdict(branch)
                    peer_seconds, worse = peer(repository, branch)
                    ratios.append(seconds / peer_seconds)
                    wrong += not is_right
                    peer_wrong += not repository.is_right(branch, worse)
            yield (
                f"{peer.__name__}: {spread(ratios, 'x')} its time; wrong {wrong} of {len(ratios)}, "
                f"and it {peer_wrong}"
            )


def peak_memory(repository, peaks, done):
    """Note the peak of each of sweepd's own processes: the daemon, commands and drivers."""
    mark = f"SWEEPD_STATE_DIR={repository.state}".encode()
    while not done.wait(0.5):
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, TypeError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                is_own = any(b"sweepd" in word[-8:] or word == b"-ISBc" for word in words[:3])
                if is_own and mark in (process / "environ").read_bytes().split(b"\0"):
                    peak = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())
                    peaks.append(int(peak[1]) * 1024)


def scale(parent, busy, arguments):
    """Ten times the benchmarks. Target: ten times the time, in 250 MB"""
    harness, times = arguments.harness[0], []
    for count in (arguments.large // 10, arguments.large):
        with Generated(parent, harness, count, arguments.seed) as repository:
            repository.keep_builds("harmless")
            peaks, done = [], threading.Event()
            watcher = threading.Thread(target=peak_memory, args=(repository, peaks, done))
            watcher.start()
            try:
                with busy():
                    seconds, is_right = repository.verdict("harmless")
            finally:
                done.set()
                watcher.join()
            times.append(seconds)
            memory = f"{max(peaks) / 1e6:.0f} MB in sweepd's largest process"
            yield f"{harness}, {count:,}: {seconds:.0f} s, {memory}, right: {is_right}"
    yield f"{times[1] / times[0]:.1f}x the time"


def commits(parent, busy, arguments):
    """Consecutive commits of --repository. Target: no `worse` that a fresh build does not repeat"""
    if not arguments.repository:
        yield "not run; give --repository"
        return
    with Repository(parent) as repository, busy():
        subprocess.run(["git", "clone", "-q", arguments.repository, repository.folder], check=True)
        log = f"git rev-list --first-parent --abbrev-commit -n {arguments.commits} HEAD"
        for commit in reversed(repository.shell(log)[1].split()):
            pair = f"{commit}~ {commit} {arguments.options}"
            seconds, answer = repository.compare(pair)
            yield f"{commit}: {answer['verdict']} in {seconds:.0f} s, with its build"
            if worse := called_worse(answer):
                again = called_worse(repository.compare(f"{pair} --rebuild")[1])
                for benchmark, change in worse.items():
                    repeated = f"{again[benchmark]:+.1%}" if benchmark in again else "NOT repeated"
                    yield f"  {benchmark} {change:+.1%}; with fresh builds, {repeated}"


def main():
    rows = {row.__name__: row for row in (verdicts, peers, scale, commits)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(rows)}; default: all")
    parser.add_argument("--harness", nargs="+", choices=PROJECTS, default=list(PROJECTS))
    parser.add_argument("--benchmarks", type=int, default=40, help="in each generated suite")
    parser.add_argument("--trials", type=int, default=20, help="of each kind of change")
    parser.add_argument("--peer-trials", type=int, default=1, help="the same, for `peers`")
    parser.add_argument("--neighbours", type=int, default=2)
    parser.add_argument("--large", type=int, default=2000, help="benchmarks, for `scale`")
    parser.add_argument("--repository", type=Path, help="a compiled project, for `commits`")
    parser.add_argument("--commits", type=int, default=20)
    parser.add_argument("--options", default="", help="of `sweepd compare`, for `commits`")
    parser.add_argument("--seed", type=int, default=0, help="chooses the slower benchmark")
    arguments = parser.parse_args()
    # Exiting in the usual way stops the daemons and the neighbours.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"there is no row {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as folder:
        program, _ = bench.build(Path(folder))

        def busy():
            return bench.neighbours(program, arguments.neighbours)

        for row in map(rows.get, arguments.rows or rows):
            print(row.__doc__, flush=True)
            for line in row(Path(folder), busy, arguments):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
