import pytest

from tests.support.daemon import Daemon
from tests.support.parser_logs import LOGS


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        yield daemon


def test_parse_needs_no_daemon(daemon):
    assert daemon.json("parse", "fio", LOGS / "fio/json.log")[0] == {
        "name": "read_bandwidth",
        "labels": {"job": "rd", "group": "0"},
        "value": 403691284,
        "unit": "bytes/s",
        "better": "higher",
        "primary": True,
    }
    with (LOGS / "fio/json.log").open() as log:
        table = daemon.cli("parse", "fio", "-", stdin=log).stdout
    assert table.splitlines()[1].split() == [
        "read_bandwidth{job=rd,group=0}",
        "385",
        "MiB/s",
        "higher",
        "primary",
    ]
    assert not daemon.state.exists()


@pytest.mark.parametrize(
    ("parser", "log", "status", "message"),
    [
        ("wrk", "wrk/refused.log", 1, "Connection refused"),
        ("wkr", "wrk/latency.log", 2, "did you mean 'wrk'"),
        ("wrk", "wrk/absent.log", 2, "does not exist"),
    ],
)
def test_parse_says_why_there_is_no_result(daemon, parser, log, status, message):
    refusal = daemon.cli("parse", parser, LOGS / log, status=status)
    assert message in refusal.stderr
    assert not refusal.stdout


def test_a_rejected_run_is_invalid_and_the_primary_ranks_the_rest(daemon):
    sweep = f"""
        command = ["cat", "{LOGS}/wrk/${{{{ log }}}}.log"]
        parser = "wrk"
        candidates.log = ["errors", "latency", "refused"]
    """
    run = daemon.start().run(sweep)
    attempt = daemon.items(run["id"])[2]["attempts"][0]
    assert attempt["outcome"] == "invalid"
    assert "Connection refused" in attempt["reason"]
    results = daemon.get(f"/runs/{run['id']}/results")
    assert (results["unit"], results["workloads"][0]["best"]) == ("1/s", {"log": "latency"})


def test_reparse_fixes_a_rule_without_running_anything(daemon):
    sweep = """
        script = 'echo ran >> runs; echo "took 12.5 ms"'
        metrics.took.regex = '%s'
    """
    run = daemon.start().run(sweep % r"took (\d+)")["id"]
    assert "part of a number" in daemon.cli("reparse", run, "sweep.toml", status=1).stderr
    daemon.write("sweep.toml", sweep % "took (.+)")
    assert "1 parsed, 0 invalid" in daemon.cli("reparse", run, "sweep.toml").stdout
    values = {metric["name"]: metric["value"] for metric in daemon.items(run)[0]["metrics"]}
    assert values["took"] == 0.0125
    assert (daemon.folder / "runs").read_text() == "ran\n"
