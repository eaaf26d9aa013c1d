import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

from sweepd.client import Client, NotFound, Refused, RunOptions, Unreachable
from sweepd.model.run.options import Options
from tests.support.daemon import Daemon, wait_for


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("client")).start() as daemon:
        yield daemon


@pytest.fixture
def client(served, monkeypatch):
    monkeypatch.setenv("SWEEPD_STATE_DIR", str(served.state))
    monkeypatch.chdir(served.folder)
    return Client(config=served.config)


def test_a_file_runs_with_its_options(client, served):
    text = "script = 'echo cost=$((n * k))'\nvars.k = 1\ncandidates.n = [3, 1, 2]"
    path = served.write("s.toml", text + "\nmetrics.cost = {regex = 'cost=(.+)', better = 'lower'}")
    run = client.run(path, set={"k": 10}, only={"n": [2, 3]}).wait()
    assert run.phase == "succeeded"
    assert [item["params"] for item in run.items()] == [{"n": 3}, {"n": 2}]
    [workload] = run.results()["workloads"]
    assert workload["best"] == {"n": 2}
    assert [each["median"] for each in workload["candidates"]] == [30, 20]


def test_a_dict_keeps_its_values_and_the_order_of_its_axes(client, served):
    values = ['"\\\n\r\t\x7f\x1b é😀\u2028', "3.10", 1e-07, True]
    matrix = {"n": {"range": [0, 1]}, "v": values}
    run = client.run({"script": 'printf %s "$v"; touch here', "matrix": matrix}).wait()
    expected = [{"n": n, "v": v} for n in (0, 1) for v in values]
    assert [item["params"] for item in run.items("succeeded")] == expected
    assert served.item_log(run.id) == values[0].encode()
    assert (served.folder / "here").exists()


@pytest.mark.parametrize(
    ("sweep", "options", "kind", "words"),
    [
        ({"script": "true", "retry": {"faild": 1}}, {}, Refused, "retry.faild: unknown key"),
        ({"script": "true", "matrix": {"n": [1, None]}}, {}, Refused, r"matrix.n\[1\]: is null"),
        ({"script": "true", "matrix": {"n": {1}}}, {}, Refused, "a set cannot be sent"),
        ({"script": "true"}, {"biuld": "x"}, Refused, "did you mean 'build'"),
        ("missing.toml", {}, Refused, "cannot read it"),
        ("nightly", {}, NotFound, "no sweeps_dir"),
    ],
)
def test_bad_input_raises_an_error_that_names_it(client, sweep, options, kind, words):
    with pytest.raises(kind, match=words):
        client.run(sweep, **options)


def test_numpy_values_are_sent_as_plain_ones(client):
    run = client.run({"script": "true", "matrix": {"n": numpy.arange(2), "m": [numpy.int64(7)]}})
    assert [item["params"] for item in run.wait().items()] == [{"n": n, "m": 7} for n in (0, 1)]


def test_a_piped_sweep_runs_in_the_callers_folder(served):
    with served.write("piped.toml", "script = 'pwd'").open() as stdin:
        served.cli("run", "/dev/stdin", stdin=stdin)
    assert served.item_log("last") == f"{served.folder}\n".encode()


def test_one_thread_cancels_what_another_waits_for(client):
    run = client.run({"command": ["sleep", "600"]})
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.05)
    threading.Timer(0.1, run.cancel).start()
    assert run.wait().phase == "cancelled"


def test_a_run_never_follows_the_config_to_another_state_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SWEEPD_STATE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with Daemon(tmp_path, "state_dir = 'state'").start() as daemon:
        run = Client(config=daemon.config).run({"command": ["true"]}).wait()
        daemon.configure("state_dir = 'elsewhere'")
        assert run.phase == "succeeded"
        daemon.kill()
        wait_for(lambda: daemon.pid() is None)
        with pytest.raises(Unreachable, match="names another"):
            run.record()


def test_its_options_are_those_of_the_api():
    assert set(RunOptions.__annotations__) == set(Options.model_fields)


def test_importing_it_loads_nothing_heavy():
    code = "import sys, sweepd.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "httpx", "click", "asyncio", "numpy", "sweepd.api"} & set(loaded)


def test_the_manual_s_example_ends_in_a_frame(client, capsys):
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    names = {}
    exec(re.search(r"```python\n(import pandas.*?)```", page, re.S)[1], names)
    assert list(names["frame"].groupby("level")["size"].count()) == [3, 3, 3]
    assert "wall_time" in capsys.readouterr().out


def test_a_client_says_when_it_waits(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("sweepd.client._transport.SLOW_SECONDS", 0.1)
    with Daemon(tmp_path, "autostart = false").start() as daemon, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("SWEEPD_STATE_DIR", str(daemon.state))
        daemon.process.send_signal(signal.SIGSTOP)
        starting = pool.submit(Client(config=daemon.config).run, {"command": ["true"]})
        wait_for(lambda: "waiting for the daemon to" in caplog.text)
        daemon.process.send_signal(signal.SIGCONT)
        run = starting.result()
        daemon.kill()
        waiting = pool.submit(run.wait)
        wait_for(lambda: "waiting up to 30 s for the daemon" in caplog.text)
        daemon.start()
        assert waiting.result().phase == "succeeded"
