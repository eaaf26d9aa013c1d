"""The daemon's own secrets are masked in the logs of sweeps that were never given them."""

from types import SimpleNamespace

from sweepd.engine.runs.execution.log_masking import masked_live_log, with_masked_log
from sweepd.plugin import Observation
from tests.support.daemon import Daemon

CONFIG = """
http.tokens.ci = {{ file = "ci", may = "read" }}
executors.other = {{ type = "local", secrets.db = {{ credential = "db" }} }}
executors.local.secrets.pin = {{ file = "{folder}/pin" }}
"""


def test_steps_and_items_show_no_secret_of_the_config(tmp_path):
    env = {"CREDENTIALS_DIRECTORY": str(tmp_path)}
    with Daemon(tmp_path, CONFIG.format(folder=tmp_path), env) as daemon:
        for name, value in {"ci": "dummy-token\n", "db": "dummy-password", "pin": "42"}.items():
            daemon.write(name, value)
        daemon.start()
        run = daemon.run("script = 'cat ci db; echo \" 42\"'\nsteps.setup = 'cat ci'")["id"]
        assert daemon.item_log(run) == b"***\n*** 42\n"
        assert daemon.cli("logs", str(run), "--step", "setup").stdout == "***\n"


def test_a_remote_log_is_masked_alike_live_and_stored():
    printed, secrets = b"key dummy-token\ncost=1\n", {b"dummy-token"}
    stored = with_masked_log(Observation(position=0, state="ended", log=printed), secrets).log
    assert stored == b"key ***********\ncost=1\n"
    services = SimpleNamespace(known_secrets=lambda: secrets)
    executor = SimpleNamespace(log=lambda batch, handle, position, offset: [printed[offset:]])
    backend = SimpleNamespace(type=SimpleNamespace(name="ssh"), executor=executor)
    for offset in range(len(printed)):
        assert b"".join(masked_live_log(services, backend, None, {}, 0, offset)) == stored[offset:]
