import signal
import subprocess

import pytest

from tests.support.commits import SWEEP, Commits
from tests.support.daemon import wait_for


def post(daemon, text, builds, **options):
    path = daemon.write("sweep.toml", text)
    body = {"text": text, "path": str(path), "builds": builds, **options}
    return daemon.http.post("/backfills", json=body)


def backfill(daemon, text, builds, **options):
    """The builds that were run."""
    found = post(daemon, text, builds, **options).raise_for_status().json()["builds"]
    return [daemon.wait(each["run"])["build"] for each in found if each["run"]]


def test_a_range_is_sampled_and_what_the_history_has_is_skipped(daemon):
    repo = Commits(daemon.folder)
    ids = repo.add(100, 101, 102, "broken", 104, 105)
    repo.git("tag", "v1", ids[0])
    daemon.write("sweep.toml", SWEEP)
    done = daemon.json("run", "sweep.toml", "--builds=v1..main", "--sample=3", status=1)
    outcomes = [(each["build"], each["phase"]) for each in done["builds"]]
    assert outcomes == [(ids[1], "succeeded"), (ids[3], "failed"), (ids[5], "succeeded")]

    told = daemon.cli("run", "sweep.toml", f"--builds=v1,v1..{ids[2]}")
    assert "builds: 2 succeeded, 1 already in the history" in told.stderr
    assert f"v1 ({ids[0][:12]})" in told.stdout and "Cost 102" in told.stdout
    [series] = daemon.get("/sweeps/sweep/history", metric="cost")["series"]
    assert [point["median"] for point in series["points"]] == [100, 101, 102, 105]
    assert daemon.series("sweepd_sweep_last_run_failed") == []
    assert backfill(daemon, SWEEP, "..main", sample=1, fresh=True) == [ids[5]]


def test_a_build_is_measured_again_for_other_points_or_vars(daemon):
    text = "command = ['true']\nmatrix.n = [1, 2]\nvars.v = 'a'"
    assert backfill(daemon, text, "x", only={"n": ["1"]}) == ["x"]
    assert backfill(daemon, text, "x", only={"n": ["1"]}) == []
    assert backfill(daemon, text, "x, y,x") == ["x", "y"]
    assert backfill(daemon, text, "x,y") == []
    assert backfill(daemon, text, "x", set={"v": "b"}) == ["x"]


def test_runs_go_one_at_a_time_through_a_restart_and_are_queued_once(daemon):
    text = "script = 'mkdir busy; until [ -e go ]; do sleep 0.02; done; rmdir busy'"
    first = post(daemon, text, "a,b,c").json()["builds"]
    assert post(daemon, text, "a,b,c").json()["builds"] == first
    wait_for((daemon.folder / "busy").exists)
    daemon.restart()
    daemon.post(f"/runs/{first[1]['run']}/cancel")
    assert daemon.wait(first[1]["run"])["phase"] == "cancelled"
    last = daemon.get(f"/runs/{first[2]['run']}")
    assert (last["phase"], last["reason"]) == ("queued", "waiting for other runs of this sweep")
    daemon.write("go", "")
    assert [daemon.wait(each["run"])["phase"] for each in first[::2]] == ["succeeded"] * 2


def test_ctrl_c_cancels_the_runs_that_are_left(daemon):
    daemon.write("sweep.toml", "script = 'touch began; sleep 600'")
    with daemon.spawn("run", "sweep.toml", "--builds=a,b,c", stderr=subprocess.PIPE) as command:
        assert command.stderr.readline().startswith(b"==> 1 of 3")
        wait_for((daemon.folder / "began").exists)
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert [daemon.wait(run)["phase"] for run in (1, 2, 3)] == ["cancelled"] * 3


def test_a_commit_that_lacks_an_axis_is_left_out(daemon):
    repo = Commits(daemon.folder)
    repo.add(1)
    daemon.write("repo/sizes", "1\n")
    repo.git("add", "sizes")
    repo.add(2)
    old, new = post(daemon, "matrix.n.lines = 'sizes'" + SWEEP, "..").json()["builds"]
    assert old["run"] is None and "matrix.n" in old["refusal"]
    assert daemon.wait(new["run"])["phase"] == "succeeded"


def test_bad_lists_are_refused(daemon):
    Commits(daemon.folder).add(1, 2)
    for text, builds, words in [
        (SWEEP, "main..main~1", "is it main~1..main?"),
        (SWEEP, "main~1...main", "write A..B"),
        (SWEEP, "main,", "write A..B"),
        (SWEEP, "nope..main", "no commit 'nope'"),
        (SWEEP, "WORKTREE", "never enters the history"),
        ("command = ['true']", "a..b", "add [source]"),
        ("command = ['true']", "x" * 201, "200"),
        ("command = ['true']", ",".join(map(str, range(501))), "use --sample"),
    ]:
        assert words in post(daemon, text, builds).json()["error"]
    assert daemon.get("/runs") == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--build a --build b", "--builds a,b"),
        ("--build a --builds b,c", "cannot stand beside"),
        ("--sample 2", "add --builds"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(daemon, flags, words):
    daemon.write("sweep.toml", "command = ['true']")
    assert words in daemon.cli("run", "sweep.toml", *flags.split(), status=2).stderr
