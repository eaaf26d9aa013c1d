"""Steps and checkouts."""

import json
import subprocess

import pytest

from tests.support.daemon import is_alive, wait_for


def trace(daemon):
    return (daemon.folder / "trace").read_text().split()


def test_steps_run_in_order_and_only_the_command_is_parsed(daemon):
    run = daemon.run("""
        script = 'echo command >> trace; echo "v=$(wc -l < trace)"'
        warmup = 1
        metrics.v = { regex = 'v=(\\d+)', pick = "mean" }
        [steps]
        setup = 'echo setup >> trace'
        before = 'echo before >> trace; while :; do echo v=99; sleep .002; done &'
        after = 'echo after >> trace; echo v=50'
        teardown = 'echo teardown >> trace'
    """)
    assert trace(daemon) == ["setup", "before", "command", "command", "after", "teardown"]
    assert {m["name"]: m["value"] for m in daemon.items(run["id"])[0]["metrics"]}["v"] == 4


@pytest.mark.parametrize(("start", "end"), [("setup", "teardown"), ("before", "after")])
def test_a_server_lives_until_the_matching_step_has_ended(daemon, start, end):
    run = daemon.run(f"""
        script = 'kill -0 "$(cat pid)"'
        steps.{start} = '(setsid sleep 99 & echo $! > pid)'
        steps.{end} = 'kill -0 "$(cat pid)"'
    """)
    assert run["phase"] == "succeeded", run["reason"]
    assert not is_alive((daemon.folder / "pid").read_text())


@pytest.mark.parametrize(
    ("broken", "steps", "reason"),
    [
        ("setup", ["setup", "teardown"], "setup failed: exit code 3"),
        ("before", ["setup", "before", "after", "teardown"], "before: exit code 3"),
        ("after", ["setup", "before", "command", "after", "teardown"], "after: exit code 3"),
        ("teardown", ["setup", "before", "command", "after", "teardown"], "teardown failed: exit"),
    ],
)
def test_a_failing_step_fails_the_run_and_clean_up_still_runs(daemon, broken, steps, reason):
    lines = [
        f"steps.{step} = 'echo {step} >> trace; exit {3 * (step == broken)}'"
        for step in ("setup", "before", "after", "teardown")
    ]
    run = daemon.run("\n".join(["script = 'echo command >> trace'", *lines]))
    assert (run["phase"], trace(daemon)) == ("failed", steps)
    assert reason in run["reason"]


@pytest.mark.parametrize("slow", ["setup", "command"])
def test_teardown_runs_once_after_a_crash_and_a_cancel(daemon, slow):
    run = daemon.submit(f"""
        script = 'echo command >> trace; sleep 99'
        steps.setup = 'echo setup >> trace; sleep {99 if slow == "setup" else 0}'
        steps.teardown = 'echo teardown >> trace'
    """)
    wait_for(lambda: (daemon.folder / "trace").exists() and slow in trace(daemon))
    daemon.restart().post(f"/runs/{run}/cancel")
    assert daemon.wait(run)["phase"] == "cancelled"
    assert trace(daemon) == [*dict.fromkeys(["setup", slow]), "teardown"]


def test_a_forced_cancel_ends_a_hung_teardown(daemon):
    run = daemon.submit("command = ['true']\nsteps.teardown = 'touch trace; sleep 999'")
    wait_for((daemon.folder / "trace").exists)
    daemon.cli("cancel", run, "--force")
    assert daemon.wait(run)["phase"] == "cancelled"


def test_teardown_sees_results_and_outputs_of_failed_items_too(daemon):
    daemon.run("""
        script = 'echo $n | tee "$SWEEPD_OUT/output.json" > "$SWEEPD_OUT/a.txt"; [ $n = 1 ]'
        outputs = ["a.txt"]
        matrix.n = [0, 1]
        steps.teardown = 'cp "$SWEEPD_RESULTS" results.json; cat "$SWEEPD_OUTPUTS"/*/a.txt > trace'
    """)
    seen = json.loads((daemon.folder / "results.json").read_text())
    assert (seen["run"]["phase"], seen["outputs"], trace(daemon)) == (
        "failed",
        [None, 1],
        ["0", "1"],
    )


def test_inputs_are_hashed_after_setup(daemon):
    sweep = "script = 'cat made'\ninputs = ['made']\ncache = true\nsteps.setup = 'cp seed made'"
    for content in ("one", "two"):
        daemon.write("seed", content)
        assert daemon.item_log(daemon.run(sweep)["id"]) == content.encode()


def test_items_and_axes_use_a_checkout_of_the_build(daemon):
    def git(*arguments):
        argv = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.check_output(argv, cwd=daemon.folder / "repo", text=True).strip()

    commits = []
    for version in ("old", "new"):
        daemon.write(f"repo/{version}.txt", version)
        git("init", "-q")
        git("add", ".")
        git("commit", "-qm", version)
        commits.append(git("rev-parse", "HEAD"))
    sweep = "script = 'cat $f'\nsource.git = 'repo'\nmatrix.f.glob = '*.txt'"
    head, older = daemon.run(sweep), daemon.run(sweep, build="HEAD~1")
    assert [(r["build"], r["counts"]["succeeded"]) for r in (older, head)] == [
        (commits[0], 1),
        (commits[1], 2),
    ]
    assert daemon.item_log(older["id"]) == b"old"
    assert not list((daemon.state / "work" / ".runs").iterdir())
    assert (
        "has no commit 'nope'" in daemon.cli("run", "sweep.toml", "--build=nope", status=2).stderr
    )
