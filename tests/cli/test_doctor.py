import json

import pytest

from sweepd.cli.doctor import host_checks
from tests.support.daemon import Daemon, wait_for
from tests.support.ssh_host import SshHost, config_for


def examine(daemon, *arguments, status):
    checks = daemon.json("doctor", *arguments, status=status)["checks"]
    return {check["name"]: (check["status"], check["detail"]) for check in checks}


def failed(checks):
    return {name: detail for name, (status, detail) in checks.items() if status == "failed"}


def test_the_local_executor_passes_and_leaves_no_gauge(daemon):
    checks = examine(daemon, status=0)
    passed = {name for name, (status, _) in checks.items() if status == "ok"}
    assert passed >= {"settings", "job", "logs", "inputs", "outputs", "storage", "clean-up"}
    assert checks.keys() >= {"governor", "turbo", "smt", "load", "counters"}
    assert "CPUs busy" in checks["load"][1]
    assert not daemon.series("sweepd_sweep_last_run_failed")
    assert "did you mean 'local'" in daemon.cli("doctor", "lcoal", status=2).stderr


def test_it_finds_broken_storage_and_a_sweep_s_bad_settings(tmp_path):
    config = f"executors.local.secrets.db = {{ file = '{tmp_path}/db' }}"
    with Daemon(tmp_path, config).start() as daemon:
        sweep = "script = 'touch ran'\nmatrix.n = [4095, 0]\nlocal.cpus = '${{ n }}'"
        checks = examine(daemon, "--sweep", daemon.write("a.toml", sweep), status=1)
        assert "local.cpus" in failed(checks)["settings"]
        secret = daemon.write("b.toml", "script = 'touch ran'\nsecrets.DB = 'db'")
        assert f"{tmp_path}/db" in failed(examine(daemon, "--sweep", secret, status=1))["job"]
        daemon.write("db", "hunter2")
        (daemon.state / "storage").rmdir()
        (daemon.state / "storage").touch()
        checks = examine(daemon, "--sweep", secret, status=1)
        assert list(failed(checks)) == ["storage"] and checks["secrets"][0] == "ok"
        assert not (tmp_path / "ran").exists()


def test_a_job_that_does_not_get_its_turn_is_cancelled(daemon):
    run = daemon.submit("command = ['sleep', '600']\nexclusive = true")
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"])
    assert "raise --timeout" in failed(examine(daemon, "--timeout", "1s", status=1))["job"]
    assert daemon.get("/runs/last")["phase"] == "cancelled"


def test_each_host_is_visited(tmp_path):
    with SshHost(tmp_path / "one", "one") as one:
        stranger = SshHost(tmp_path / "two", "two")
        stranger.known_hosts.write_text("")
        keys = config_for(tmp_path, one, stranger).items()
        config = "[executors.lab]\ntype = 'ssh'\n" + "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in keys
        )
        with stranger, Daemon(tmp_path / "daemon", config).start() as daemon:
            checks = examine(daemon, "lab", status=1)
            assert checks["outputs on one"][0] == checks["duet on one"][0] == "ok"
            assert list(failed(checks)) == ["job on two"] and "key" in checks["job on two"][1]
            assert not one.leftovers()


@pytest.mark.parametrize(
    ("facts", "name", "fix"),
    [
        ({"governors": "performance powersave"}, "governor", "powersave varies"),
        ({"no_turbo": "0"}, "turbo", "no_turbo"),
        ({"boost": "1"}, "turbo", "cpufreq/boost"),
        ({"smt": "1"}, "smt", "smt/control"),
        ({"ticks_after": "cpu 100 0 0 300 0 0 0 0"}, "load", "1.0 of 4 CPUs"),
        ({"ticks_after": "cpu 0 0 0 360 0 0 0 40"}, "load", "took 10%"),
        ({"ticks_after": ""}, "load", "not known"),
        ({"counter": ""}, "counters", "install valgrind"),
        ({"pins": ""}, "duet", "install taskset"),
        ({"bash": ""}, "duet", "install bash"),
    ],
)
def test_each_disturbance_is_named_with_its_fix(facts, name, fix):
    quiet = {"governors": "performance", "smt": "0", "cpus": "4", "counter": "hardware"}
    quiet |= {"ticks_before": "cpu" + " 0" * 8, "ticks_after": "cpu 4 0 0 396 0 0 0 0"}
    quiet |= {"pins": "yes", "bash": "/bin/bash"}
    [warning] = [each for each in host_checks(quiet | facts, is_local=False) if each.status != "ok"]
    assert warning.name == name and fix in warning.detail
