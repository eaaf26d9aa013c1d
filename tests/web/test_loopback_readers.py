"""Who may read over a loopback address without a token."""

import os
import pwd
import socket
import subprocess

import pytest

from sweepd.web.guard import may_use_socket
from tests.support.needs import need_program
from tests.web.test_guard import TOKENS, listening

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def status_for_nobody(tcp, path, *options):
    nobody = pwd.getpwnam("nobody")
    argv = [need_program("curl"), "-qso", os.devnull, "--noproxy", "*", "-w", "%{http_code}"]
    url = str(tcp.base_url.join(path))
    done = subprocess.run(
        [*argv, *options, url], user=nobody.pw_uid, group=nobody.pw_gid, capture_output=True
    )
    return int(done.stdout)


@as_root
def test_another_user_needs_a_token_or_the_sockets_group(tmp_path):
    with listening(tmp_path, TOKENS) as (daemon, tcp):
        paths = ("/", "/api/v1/runs", "/metrics", "/healthz")
        assert [tcp.get(path).status_code for path in paths] == [200] * 4
        assert [status_for_nobody(tcp, path) for path in paths] == [401, 401, 200, 200]
        assert status_for_nobody(tcp, "/", "-u", "any:full-token") == 200
        assert tcp.get("/", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 401

        os.chown(daemon.state / "sweepd.sock", -1, pwd.getpwnam("nobody").pw_gid)
        assert status_for_nobody(tcp, "/") == 401
        (daemon.state / "sweepd.sock").chmod(0o660)
        assert status_for_nobody(tcp, "/") == 200


@as_root
def test_public_read_lets_every_user_read(tmp_path):
    with listening(tmp_path, "public_read = true") as (_, tcp):
        assert status_for_nobody(tcp, "/api/v1/runs") == 200


def test_a_client_that_has_gone_is_nobody(tmp_path):
    (tmp_path / "sweepd.sock").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        ends = client.getsockname(), server.getsockname()
        assert may_use_socket(*ends, tmp_path)
        client.close()
        assert not may_use_socket(*ends, tmp_path)
