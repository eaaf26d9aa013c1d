"""Builds that are made and kept on an SSH host: a bisect twice, and a large compare twice.

It starts the tests' host, which needs root. The bytes that are sent are those that the host's
`ssh` processes are given, so they include scripts and polls.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.commits import Commits
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.needs import need_program
from tests.support.ssh_host import SshHost, config_for

SWEEP = """
executor = "lab"
script = 'touch ~/measured; echo "cost=$(cat "$SWEEPD_BUILT/cost")"'
source.git = "repo"
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }

[steps]
on = "executor"
build = '''
git rev-parse HEAD >>~/builds
cp cost "$SWEEPD_BUILT"
head -c "$bytes" /dev/urandom >"$SWEEPD_BUILT/large"
'''
"""
COMMITS = 16


def counting_ssh(folder: Path) -> dict[str, str]:
    """Return an environment whose `ssh` copies all that it is given to the file `sent`."""
    (folder / "bin").mkdir()
    (ssh := folder / "bin/ssh").write_text(
        f'#!/bin/bash\nexec {need_program("ssh")} "$@" < <(exec tee -a {folder}/sent)\n'
    )
    ssh.chmod(0o755)
    return {"PATH": f"{ssh.parent}:{os.environ['PATH']}"}


def bisect_twice(daemon: Daemon, host: SshHost, commits: list[str]) -> None:
    daemon.write("small.toml", f"vars.bytes = 1\n{SWEEP}")
    for target in ("each commit at most once", "none"):
        (host.home / "builds").write_text("")
        answer = daemon.cli("bisect", "small.toml", commits[0], commits[-1], status=None).stdout
        assert commits[COMMITS * 2 // 3][:12] in answer, answer
        made = Counter((host.home / "builds").read_text().split())
        most = max(made.values(), default=0)
        print(f"bisect: {made.total()} builds, at most {most} of a commit; the target is {target}")


def compare_twice(daemon: Daemon, host: SshHost, commits: list[str], size: int) -> None:
    sweep, measured = f"vars.bytes = {size}\n{SWEEP}", host.home / "measured"
    options = {"mode": "compare", "base": commits[0], "build": commits[1], "max_pairs": 2}
    sent = host.folder.parent / "sent"
    for which in ("first", "second"):
        measured.unlink(missing_ok=True)
        before, began = sent.stat().st_size, time.monotonic()
        run = daemon.submit(sweep, "large", **options)
        wait_for(measured.exists, "the first measurement", seconds=600)
        waited = time.monotonic() - began
        record = daemon.wait(run, 600)
        assert record["counts"]["succeeded"] and not record["counts"]["failed"], record
        share = (sent.stat().st_size - before) / (2 * size)
        print(f"{which} compare: measured after {waited:.2f} s, and sent {share:.3%} of its builds")
    print("the targets for the second are 2 s, and none of the builds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200, help="the size of each build")
    size = parser.parse_args().megabytes * 10**6
    with tempfile.TemporaryDirectory() as name, SshHost(Path(name, "one"), "one") as host:
        scratch = Path(name)
        config = executor_toml("lab", "ssh", **config_for(scratch, host))
        with Daemon(scratch / "daemon", config, counting_ssh(scratch)).start() as daemon:
            costs = (n / 1000 + (20 if n >= COMMITS * 2 // 3 else 10) for n in range(COMMITS))
            commits = Commits(daemon.folder).add(*costs)
            bisect_twice(daemon, host, commits)
            compare_twice(daemon, host, commits, size)


if __name__ == "__main__":
    main()
