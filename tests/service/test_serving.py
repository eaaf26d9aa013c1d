"""What systemd relies on: reload, notifications and log lines."""

import os
import signal
import socket

from tests.support.daemon import PATIENCE_SECONDS, wait_for
from tests.support.service import Service

ELSEWHERE = 'command = ["true"]\nexecutor = "other"'
OTHER = '[executors.other]\ntype = "local"\n'


def test_a_bad_config_on_reload_leaves_the_old_one(service):
    service.reload(OTHER)
    for bad, complaint in [
        ("[executors", "not valid TOML"),
        (OTHER + "slot = 1", "did you mean 'slots'"),
        ('[http]\nlisten = "127.0.0.1:1"', "need a restart"),
    ]:
        service.reload(bad)
        assert complaint in service.get("/daemon")["config_error"]
        assert service.value("sweepd_config_broken") == 1
        assert service.run(ELSEWHERE)["phase"] == "succeeded"
    service.reload("")
    assert service.value("sweepd_config_broken") == 0
    assert [each["name"] for each in service.get("/daemon")["executors"]] == ["local"]


def test_a_config_that_is_a_pipe_does_not_block_a_reload(service):
    service.config.unlink()
    os.mkfifo(service.config)
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "it is a pipe" in service.get("/daemon")["config_error"])


def test_systemd_hears_of_readiness_health_and_the_end(tmp_path):
    name = f"sweepd-test-{os.getpid()}"
    env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000", "JOURNAL_STREAM": "8:1"}
    with socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE_SECONDS)
        with Service(tmp_path, env=env).start(wait=False, fork=False) as service:
            assert systemd.recv(99) == b"READY=1"
            assert service.pid() == service.process.pid
            assert {systemd.recv(99) for _ in range(8)} == {b"WATCHDOG=1"}
            assert b"NOTIFY_SOCKET" not in service.item_log(service.run('command = ["env"]')["id"])
            # The socket's queue is short, and a daemon must never wait for room in it.
            systemd.setblocking(False)
            for _ in range(1000):
                try:
                    systemd.recv(99)
                except BlockingIOError:
                    break
            systemd.settimeout(PATIENCE_SECONDS)
            service.process.terminate()
            assert b"STOPPING=1" in iter(lambda: systemd.recv(99), None)
            assert service.process.wait(PATIENCE_SECONDS) == 0
            assert {line[:3] for line in service.log().splitlines()} == {"<6>"}
