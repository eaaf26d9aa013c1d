import contextlib
import json
import socket
import stat
import struct

import httpx
import pytest

from tests.support.daemon import Daemon
from tests.support.servers import free_port

SWEEP = {"text": 'command = ["true"]'}
EVENT = {"sweep": "s", "key": "k", "phase": "queued", "occurred_at": "2031-03-09T08:00:00Z"}
TOKENS = "token_file = 'token'\nreport_token_file = 'report'"


@contextlib.contextmanager
def listening(folder, keys, host="127.0.0.1"):
    port = free_port()
    with Daemon(folder, f"[http]\nlisten = '{host}:{port}'\n{keys}") as daemon:
        daemon.write("token", "full-token\n")
        daemon.write("report", "report-token\r\n")
        daemon.start()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as tcp:
            yield daemon, tcp


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_without_a_token_nothing_can_be_changed_over_tcp(tmp_path):
    with listening(tmp_path, "") as (daemon, tcp):
        assert tcp.get("/api/v1/runs").json() == []
        for route in ("runs", "plan", "events", "daemon/stop"):
            for headers in ({}, {"Authorization": "Bearer"}):
                assert tcp.post(f"/api/v1/{route}", json=SWEEP, headers=headers).status_code == 403
        assert stat.S_IMODE((daemon.state / "sweepd.sock").stat().st_mode) == 0o600
        assert stat.S_IMODE(daemon.state.stat().st_mode) == 0o700


def test_a_client_that_resets_its_connection_is_not_taken_for_the_socket(tmp_path):
    body = json.dumps(SWEEP)
    request = (
        f"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with listening(tmp_path, TOKENS) as (daemon, tcp):
        for _ in range(20):
            with socket.create_connection(("127.0.0.1", tcp.base_url.port)) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.sendall((request + body).encode())
        assert tcp.get("/healthz").is_success
        own = daemon.run(SWEEP["text"])
        assert [run["id"] for run in daemon.get("/runs")] == [own["id"]]


def test_tokens_hosts_sites_and_sizes(tmp_path):
    full, report = bearer("full-token"), bearer("report-token")
    with listening(tmp_path, TOKENS) as (daemon, tcp):

        def post(route, body, headers):
            return tcp.post(f"/api/v1/{route}", json=body, headers=headers).status_code

        assert [post("runs", SWEEP, h) for h in ({}, bearer("full"), report)] == [401, 401, 403]
        assert [post("events", EVENT, h) for h in ({}, report)] == [401, 200]
        assert post("runs", SWEEP, full | {"Origin": "http://evil.example"}) == 403
        assert post("runs", SWEEP, full | {"Sec-Fetch-Site": "cross-site"}) == 403
        assert post("runs", {"text": "#" * 9_000_000}, full) == 413
        assert post("progress/sweepd-1-abc/0", {}, full) == 401
        assert tcp.get("/api/v1/runs", headers={"Host": "evil.example"}).status_code == 403
        assert len(daemon.get("/runs")) == 1

        remote = ("--url", tcp.base_url, "run", daemon.write("s.toml", SWEEP["text"]))
        assert "SWEEPD_TOKEN" in daemon.cli(*remote, status=2).stderr
        daemon.cli(*remote, env=daemon.env | {"SWEEPD_TOKEN": "full-token"})


@pytest.mark.parametrize(("public_read", "status"), [("false", 401), ("true", 200)])
def test_off_loopback_reading_needs_the_token(tmp_path, public_read, status):
    with listening(tmp_path, f"{TOKENS}\npublic_read = {public_read}", "0.0.0.0") as (_, tcp):
        assert [tcp.get(path).status_code for path in ("/api/v1/runs", "/")] == [status, status]
        assert [tcp.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 200]
        assert tcp.get("/api/v1/runs", auth=("anyone", "full-token")).status_code == 200
