"""Commands for a daemon that several people or jobs use."""

import signal
import subprocess

import pytest

from tests.support.daemon import Daemon, wait_for

COST = """
cache = true
previous = true
script = 'echo cost=1; cat "$SWEEPD_PREVIOUS"; head -c 99999 /dev/zero'
metrics.cost = { regex = 'cost=(\\S+)', better = 'lower' }
"""


@pytest.mark.parametrize(
    ("flags", "status", "phase"),
    [([], -signal.SIGTERM, "running"), (["--cancel-on-term"], 130, "cancelled")],
)
def test_term_cancels_only_if_asked(daemon, flags, status, phase):
    with daemon.spawn(
        "run",
        daemon.write("s.toml", "command = ['sleep', '600']"),
        *flags,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),  # as `&` does
    ) as process:
        wait_for(lambda: daemon.get("/runs", phase="running"))
        if flags:
            # Until it has the run's id and shows progress, it cancels without waiting for the end.
            assert process.stderr.readline().startswith(b"run 1: ")
        process.terminate()
        process.communicate()
    assert (process.returncode, daemon.get("/runs/last")["phase"]) == (status, phase)


def test_status_says_what_is_wrong_and_what_waits(tmp_path):
    with Daemon(tmp_path, "sweeps_dir = 'watched'") as daemon:
        trigger = "command = ['true']\nsource.git = 'absent'\ntriggers = [{ type = 'git' }]"
        daemon.write("watched/nightly.toml", trigger)
        daemon.write("watched/broken.toml", "command = 5")
        daemon.start()
        locking = "command = ['sleep', '600']\nlocks = ['db']"
        holder = daemon.submit(locking, "a")
        wait_for(lambda: daemon.get(f"/runs/{holder}")["counts"]["running"])
        daemon.submit(locking, "b")

        def is_settled():
            found = daemon.get("/status")
            errors = [t["error"] for sweep in found["sweeps"] for t in sweep["triggers"]]
            counts = [(each["running"], each["queued"]) for each in found["executors"]]
            return counts == [(1, 1)] and "lock" in found["runs"][1]["reason"] and all(errors)

        wait_for(is_settled)
        daemon.configure("sweeps_dir = 'watched'\nslip = 1")
        lines = daemon.cli("status").stdout.splitlines()
        for words in (
            ("problem", "slip: unknown key"),
            ("nightly", "git", "error:", "absent"),
            ("broken", "error:", "command"),
            (f"the lock db, which run {holder} holds",),
        ):
            assert any(all(word in line for word in words) for line in lines), (words, lines)
        assert "remove" in daemon.cli("forget", "nightly", status=2).stderr
        assert "under way" in daemon.cli("forget", "a", status=2).stderr


def test_a_forgotten_sweep_starts_afresh_and_others_are_untouched(daemon):
    runs = [daemon.run(COST, name, build="v1")["id"] for name in ("old", "old", "other")]
    assert daemon.json("forget", "old", "--dry-run")["runs"] == 2
    assert len(daemon.stored_files()) == 2 and daemon.get("/sweeps/old/history")["series"]

    assert "forgot old (runs: 2," in daemon.cli("forget", "old").stdout
    assert [run["id"] for run in daemon.get("/runs")] == runs[2:]
    assert len(daemon.stored_files()) == 1
    assert {own["sweep"] for own, _ in daemon.series("sweepd_result")} == {"other"}
    assert daemon.http.get("/sweeps/old/history").status_code == 404
    assert daemon.get("/sweeps/other/history")["series"]
    assert "nothing is stored" in daemon.cli("forget", "old", status=2).stderr

    again = daemon.run(COST, "old", build="v1")
    assert again["counts"]["cached"] == 0 and b'"run"' not in daemon.item_log(again["id"])
