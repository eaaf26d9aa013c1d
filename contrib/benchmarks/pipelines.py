"""What stages cost: three of them beside Snakemake, and two large ones beside one.

Install Snakemake first (`pip install snakemake`), in any environment.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contrib.benchmarks.process_usage import peak_megabytes
from tests.support.daemon import Daemon

SLOTS = 2
CONFIG = f"[executors.local]\nslots = {SLOTS}"
WRITES_A_FILE = """script = ': > "$SWEEPD_OUT/done"'\noutputs = ["done"]"""
DOES_NOTHING = 'command = ["true"]'
SNAKEFILE = """
rule all:
    input: expand("c/{n}", n=range(ITEMS))
rule a:
    output: "a/{n}"
    shell: ": > {output}"
rule b:
    input: "a/{n}"
    output: "b/{n}"
    shell: ": > {output}"
rule c:
    input: "b/{n}"
    output: "c/{n}"
    shell: ": > {output}"
"""


def chain(names: str, items: int, work: str) -> str:
    """A sweep with a stage for each letter, in which each item needs one of the stage before."""
    lines = ["cache = true"]
    for at, name in enumerate(names):
        lines += [f"[stages.{name}]", work, f"matrix.n = {{ range = [1, {items}] }}"]
        if at:
            lines.append(f'needs = ["{names[at - 1]}"]')
    return "\n".join(lines)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_sweep(daemon: Daemon) -> None:
    """Starts a new interpreter, as a user's shell would, and as Snakemake has to."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    assert daemon.spawn("run", "chain.toml", **quiet).wait() == 0, daemon.log()


def beside_snakemake(folder: Path, snakemake: str, items: int) -> None:
    """Snakemake knows a job by its file, so the items of both write an empty one."""
    theirs = folder / "snakemake"
    theirs.mkdir()
    (theirs / "Snakefile").write_text(SNAKEFILE.replace("ITEMS", str(items)))
    argv = [snakemake, "--cores", str(SLOTS), "--scheduler", "greedy", "--quiet", "all"]
    with Daemon(folder / "three", CONFIG).start(fork=False) as daemon:
        daemon.write("chain.toml", chain("abc", items, WRITES_A_FILE))
        for run, (what, cached) in enumerate([("first", 0), ("unchanged", 3 * items)], 1):
            ours = seconds_of(lambda: run_sweep(daemon))
            counts = [stage["counts"] for stage in daemon.get(f"/runs/{run}")["stages"]]
            assert sum(each["succeeded"] for each in counts) == 3 * items
            assert sum(each["cached"] for each in counts) == cached
            peer = seconds_of(
                lambda: subprocess.run(argv, cwd=theirs, check=True, stdout=subprocess.DEVNULL)
            )
            assert len(list(theirs.glob("c/*"))) == items
            print(
                f"3 stages of {items:,}, {what}: {ours:.2f} s, "
                f"{ours / peer:.3f}x Snakemake's {peer:.2f} s"
            )


def two_beside_one(folder: Path, items: int, work: str) -> None:
    seconds = []
    for names in ("a", "ab"):
        with Daemon(folder / names, CONFIG).start(fork=False) as daemon:
            daemon.write("chain.toml", chain(names, items, work))
            seconds.append(seconds_of(lambda: run_sweep(daemon)))
            print(
                f"{len(names)} x {items:,} items: {seconds[-1]:.1f} s, "
                f"{seconds[-1] / seconds[0]:.2f}x one stage, "
                f"peak memory {peak_megabytes(daemon.pid()):.0f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snakemake", default="snakemake", help="the program")
    parser.add_argument("--items", type=int, default=2000, help="beside Snakemake; 0 skips it")
    parser.add_argument("--large", type=int, default=100_000, help="two beside one; 0 skips it")
    parser.add_argument("--files", action="store_true", help="large stages hand on files too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.items:
            if not (snakemake := shutil.which(arguments.snakemake)):
                parser.error("Snakemake was not found; install it, or give --snakemake PATH")
            beside_snakemake(Path(folder), str(Path(snakemake).absolute()), arguments.items)
        if arguments.large:
            work = WRITES_A_FILE if arguments.files else DOES_NOTHING
            two_beside_one(Path(folder), arguments.large, work)


if __name__ == "__main__":
    main()
