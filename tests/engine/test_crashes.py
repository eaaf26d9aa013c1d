import os
import random
import signal
import sqlite3
import time
from collections import Counter

import pytest

from tests.support.daemon import Daemon, is_alive, wait_for

KILLS = 50


@pytest.mark.timeout(900)
def test_killing_the_daemon_again_and_again_loses_and_repeats_nothing(daemon):
    """Short runs follow one another, so kills land in every stage from setup to release."""
    sweep = """
        script = 'echo "$SWEEPD_RUN:$n" >> ran; echo "v=$n"; sleep "0.0$((n % 4))"'
        cache.version = "VERSION"
        matrix.n.range = [0, 24]
        steps.setup = 'echo "$SWEEPD_RUN:setup" >> ran'
        steps.teardown = 'echo "$SWEEPD_RUN:teardown" >> ran'
    """
    chance, runs = random.Random(20261225), []
    for _ in range(KILLS):
        if not runs or daemon.get(f"/runs/{runs[-1]}")["counts"]["succeeded"] == 25:
            runs.append(daemon.submit(sweep.replace("VERSION", str(len(runs)))))
        time.sleep(chance.uniform(0, 0.25))
        daemon.restart()
    for run in runs:
        assert daemon.wait(run)["phase"] == "succeeded"
        items = daemon.items(run)
        assert [[a["outcome"] for a in item["attempts"]] for item in items] == [["succeeded"]] * 25
        assert [daemon.item_log(run, n) for n in range(25)] == [b"v=%d\n" % n for n in range(25)]
    expected = [f"{run}:{what}" for run in runs for what in ("setup", "teardown", *range(25))]
    assert Counter((daemon.folder / "ran").read_text().split()) == Counter(expected)
    wait_for(lambda: not list((daemon.state / "work" / "local").iterdir()), "every release")


def test_expansion_resumes_after_a_crash(daemon):
    sweep = "command = ['true']\ninputs = ['${{ n }}']\ncache = true\nmatrix.n.range = [1, 30000]"
    run = daemon.submit(sweep)
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["failed"])
    assert daemon.restart().wait(run)["counts"]["failed"] == 30000
    assert [item["params"]["n"] for item in daemon.items(run)] == list(range(1, 30001))


def test_a_killed_supervisor_gives_a_retry_with_no_survivor_beside_it(daemon):
    run = daemon.submit("""
        script = '''
        if [ "$SWEEPD_ATTEMPT" = 0 ]; then
            (setsid sleep 99 & echo $! >> pids)
            env -i sleep 99 & echo $! $$ >> pids
            echo $PPID > supervisor
            wait
        fi
        for pid in $(cat pids); do
            ! grep -qs ') [RSD]' "/proc/$pid/stat" || exit 1
        done
        '''
    """)
    path = daemon.folder / "supervisor"
    os.kill(int(wait_for(lambda: path.exists() and path.read_text())), signal.SIGKILL)
    assert daemon.wait(run)["phase"] == "succeeded"
    attempts = daemon.items(run)[0]["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["infra_failed", "succeeded"]


def test_stop_leaves_jobs_running_and_their_timeouts_in_force(daemon):
    run = daemon.submit("script = 'echo $$ > pid; until [ -e go ]; do sleep .02; done; echo done'")
    path = daemon.folder / "pid"
    pid = wait_for(lambda: path.exists() and path.read_text())
    daemon.cli("stop")
    assert is_alive(pid)
    daemon.write("go", "")
    wait_for(lambda: not is_alive(pid))
    assert daemon.restart().wait(run)["phase"] == "succeeded"
    assert daemon.item_log(run) == b"done\n"


def test_a_run_waits_for_an_executor_that_left_the_config(tmp_path):
    config = "[executors.box]\ntype = 'local'"
    with Daemon(tmp_path, config).start() as daemon:
        run = daemon.submit("executor = 'box'\nscript = 'until [ -e go ]; do sleep .02; done'")
        wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"])
        daemon.configure("")
        assert "no executor 'box'" in daemon.restart().get(f"/runs/{run}")["reason"]
        daemon.configure(config)
        daemon.write("go", "")
        assert daemon.restart().wait(run)["phase"] == "succeeded"


def test_a_run_with_no_jobs_can_be_cancelled_without_its_executor(tmp_path):
    with Daemon(tmp_path, "executors.box.type = 'local'\nretention.min_free = '900TB'") as daemon:
        run = daemon.start().submit("executor = 'box'\ncommand = ['true']")
        daemon.configure("")
        daemon.restart().post(f"/runs/{run}/cancel")
        assert daemon.wait(run)["phase"] == "cancelled"


def test_state_from_a_newer_release_is_refused_untouched(daemon):
    daemon.cli("stop")
    path = daemon.state / "sweepd.db"
    with sqlite3.connect(path) as db:
        db.execute(
            "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('sweepd', '999_x')"
        )
    db.close()
    before = path.read_bytes()
    assert "written by a newer sweepd" in daemon.cli("list", status=2).stderr
    assert path.read_bytes() == before
