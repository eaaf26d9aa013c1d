"""With many open requests: the calls of a quiet poll, and the time from a push to its status.

Gitea is real, and needs `gitea` on PATH. GitHub and GitLab are the tests' stand-ins. The baseline
is the time that the forge takes to list the requests once.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.daemon import wait_for
from tests.support.forges.fixtures import create_forge
from tests.support.forges.gitea import GiteaProject, GiteaServer
from tests.support.forges.github import GitHubStandIn
from tests.support.forges.gitlab import GitLabStandIn
from tests.support.forges.watching import CONTEXT, Watcher

POLLS = 3


def measure(name, site, count_calls, git, asked) -> None:
    forge = create_forge(site.config)
    start = time.perf_counter()
    assert len(forge.open_requests(site.repository)) == asked.requests
    listing = time.perf_counter() - start
    # The others are drafts, so that the daemon need not measure them all before it is quiet.
    with Watcher(site.folder / "daemon", site, git) as watcher:
        watcher.watch(interval=asked.interval, skip_drafts=True)
        watcher.status(site.git("rev-parse", site.branches[1][0]))

        def after_a_poll() -> int:
            last = watcher.trigger()["next_poll"]
            wait_for(lambda: watcher.trigger()["next_poll"] != last)
            return count_calls()

        after_a_poll()
        before, *_, after = (after_a_poll() for _ in range(POLLS + 1))
        delays = []
        for _ in range(asked.pushes):
            time.sleep(random.uniform(0, asked.interval))
            head = site.push(1, 100)
            start = time.perf_counter()
            while not site.status(head, CONTEXT):
                time.sleep(0.1)
            delays.append(time.perf_counter() - start)
            watcher.status(head)
    print(
        f"{name}, {asked.requests} open: {(after - before) / POLLS:.1f} calls a poll; from a push "
        f"to a status {statistics.median(delays):.2f} s, at most {max(delays):.2f} s, with an "
        f"interval of {asked.interval:g} s; one listing takes {listing:.2f} s"
    )


def on_gitea(folder: Path, asked: argparse.Namespace) -> None:
    with GiteaServer(folder / "server") as server:
        site = GiteaProject(folder, server)
        site.open_request()
        site.git("branch", "draft", "main")
        head = site.commit("draft", 100)
        drafts = [f"draft-{number}" for number in range(1, asked.requests)]
        site.git("push", "--quiet", site.push_url(), *(f"{head}:refs/heads/{b}" for b in drafts))
        for branch in drafts:
            site.propose(branch, fork=False, title="WIP: later")
        measure("gitea", site, lambda: len(server.calls()), site.clone_url, asked)


def on_stand_in(kind, folder: Path, asked: argparse.Namespace) -> None:
    with kind(folder) as site:
        site.open_request()
        for number in range(1, asked.requests):
            site.add_request(f"draft-{number}", f"{number:040x}", is_draft=True)
        site.skew += 3600  # nothing is new
        measure(site.type, site, lambda: len(site.calls), None, asked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--interval", type=float, default=2)
    parser.add_argument("--pushes", type=int, default=5)
    parser.add_argument("--gitea", action="store_true", help="in place of the stand-ins; slow")
    asked = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if asked.gitea:
            on_gitea(folder, asked)
        for kind in () if asked.gitea else (GitHubStandIn, GitLabStandIn):
            on_stand_in(kind, folder / kind.type, asked)


if __name__ == "__main__":
    main()
