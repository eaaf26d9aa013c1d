"""Pull requests that are judged by benchmark, in a branch's sandbox."""

from tests.support import listed_harness
from tests.support.daemon import wait_for
from tests.support.forges.watching import Watcher
from tests.support.needs import need_program

SWEEP = """
source = {{ git = "{site.commits.path}", branch = "main" }}
suite.harness = "listed"
[[triggers]]
type = "pull-requests"
forge = "work"
repository = "{site.repository}"
interval = 0.1
"""


def suite(**benchmarks):
    return {"suite": "".join(f"{name}\t{deed}\n" for name, deed in benchmarks.items())}


def test_an_approver_accepts_a_slower_or_removed_benchmark_but_no_broken_one(tmp_path, site):
    need_program("bwrap")
    env = {"PYTHONPATH": listed_harness.install(tmp_path / "plugin")}
    with Watcher(tmp_path / "daemon", site, env=env) as watcher:
        # Outside the sandbox, this benchmark would see the database and fail.
        lex = f"sh ! test -e {watcher.state}/sweepd.db && echo 1"
        site.commit("main", 1, suite(lex=lex, parse=1, old=1))
        watcher.drop("bench", SWEEP.format(site=site))
        watcher.start()
        wait_for(lambda: (trigger := watcher.trigger()) and trigger["next_poll"])

        number, head = site.open_request(files=suite(lex=lex, parse=1, renamed=1))
        assert watcher.status(head, "1 missing")["state"] == "failed"
        watcher.comment(number, "If this change to the benchmarks is meant")
        site.comment(number, "maintainer", "/sweepd accept")
        assert watcher.status(head, "Accepted")["state"] == "success"

        head = site.push(number, 1, suite(lex=lex, parse=1.2, renamed=1))
        assert watcher.status(head, "Worse: parse")["state"] == "failed"
        watcher.comment(number, "If this slowdown is meant")
        site.comment(number, "maintainer", "/sweepd accept")
        assert watcher.status(head, "Accepted")["state"] == "success"

        head = site.push(number, 1, suite(lex="sh exit 1", parse=1.2, renamed=1))
        assert watcher.status(head, "lex")["state"] == "failed"
