"""No-op items on two SSH hosts, beside GNU parallel over shared connections in the same run.

It starts the tests' hosts, which needs root. Both contenders run one job at a time on each host.
sweepd is timed for the whole of `sweepd run`, and stores every item's status and log.
"""

import argparse
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from contrib.benchmarks.backends.noop_run import time_noop_run
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.ssh_host import SshHost, config_for


def gnu_parallel(folder: Path, keys: dict, items: int) -> float:
    ssh = ["ssh", "-F", keys["ssh_config"], "-o", f"ControlPath={folder}/%n.sock"]
    masters = [subprocess.Popen([*ssh, "-MN", host]) for host in keys["hosts"]]
    try:
        wait_for(lambda: all((folder / f"{host}.sock").is_socket() for host in keys["hosts"]))
        logins = [f"--sshlogin=1/{shlex.join(ssh)} {host}" for host in keys["hosts"]]
        numbers = "".join(f"{number}\n" for number in range(items))
        start = time.perf_counter()
        printed = subprocess.check_output(
            ["parallel", "--will-cite", *logins, "-N0", "echo done"], input=numbers, text=True
        )
        assert printed == "done\n" * items
        return time.perf_counter() - start
    finally:
        for master in masters:
            master.terminate()
            master.wait()


def sweep(daemon: Daemon, items: int) -> float:
    text = f'executor = "lab"\ncommand = ["echo", "done"]\nmatrix.n.range = [1, {items}]'
    return time_noop_run(daemon, text, items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        SshHost(Path(scratch, "one"), "one") as one,
        SshHost(Path(scratch, "two"), "two") as two,
    ):
        keys, ratios = config_for(Path(scratch), one, two), []
        with Daemon(scratch, executor_toml("lab", "ssh", **keys)).start() as daemon:
            for number in range(options.rounds):
                ours = sweep(daemon, options.items)
                theirs = gnu_parallel(Path(scratch), keys, options.items)
                print(f"round {number}: sweepd {ours:.1f} s, parallel {theirs:.1f} s", flush=True)
                ratios.append(theirs / ours)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{statistics.median(ratios):.2f}x GNU parallel's rate ({spread}); the target is 4x")


if __name__ == "__main__":
    main()
