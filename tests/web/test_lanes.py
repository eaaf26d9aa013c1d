"""No clock decides these: the slow requests cannot end until the quick ones have."""

import contextlib
import http.client
import json
import os
import resource

from sweepd.client._socket import UnixConnection
from sweepd.web.lanes import THREADS_IN_A_LANE
from tests.support.daemon import PATIENCE_SECONDS, Daemon, wait_for

SLEEPER = "command = ['sleep', '600']"


def send(stack, daemon, method, route, body=None):
    connection = stack.enter_context(contextlib.closing(UnixConnection(daemon.state)))
    connection.request(method, f"/api/v1{route}", body and json.dumps(body))
    connection.sock.settimeout(PATIENCE_SECONDS)
    return connection


def test_long_polls_hold_no_thread_and_all_hear_of_the_end(daemon):
    run = daemon.submit(SLEEPER)
    with contextlib.ExitStack() as stack:
        polls = [send(stack, daemon, "GET", f"/runs/{run}?wait_ms=30000") for _ in range(150)]
        assert daemon.run("command = ['true']", "quick")["phase"] == "succeeded"
        assert len(os.listdir(f"/proc/{daemon.pid()}/task")) < 60
        daemon.post(f"/runs/{run}/cancel")
        assert {json.load(poll.getresponse())["phase"] for poll in polls} == {"cancelled"}


def test_submissions_stuck_on_a_repository_hold_up_no_other(tmp_path):
    git = tmp_path / "bin" / "git"
    git.parent.mkdir()
    stuck = f"touch {tmp_path}/asked; while [ -e {git} ]; do sleep 0.1; done; exit 1"
    git.write_text(f"#!/bin/sh\n{stuck}")
    git.chmod(0o755)
    env = {"PATH": f"{git.parent}:{os.environ['PATH']}"}
    with Daemon(tmp_path, env=env).start() as daemon, contextlib.ExitStack() as stack:
        stack.callback(git.unlink)
        run = daemon.submit(SLEEPER)
        body = {"text": f"command = ['true']\nsource.git = '{tmp_path}/repository'"}
        for _ in range(3 * THREADS_IN_A_LANE):
            send(stack, daemon, "POST", "/runs", body)
        wait_for((tmp_path / "asked").exists)
        daemon.post(f"/runs/{run}/cancel")
        assert daemon.wait(run)["phase"] == "cancelled"
        assert daemon.run("command = ['true']", "quick")["phase"] == "succeeded"


def test_waiting_requests_cannot_take_every_descriptor(tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with Daemon(tmp_path) as daemon, contextlib.ExitStack() as stack:
        daemon.process = daemon.spawn("serve", preexec_fn=few_files)
        wait_for(daemon.pid)
        run = daemon.submit(SLEEPER)
        polls = []
        for _ in range(200):
            polls.append(send(stack, daemon, "GET", f"/runs/{run}?wait_ms=30000"))
            daemon.get(f"/runs/{run}")
        daemon.post(f"/runs/{run}/cancel")
        statuses = [poll.getresponse().status for poll in polls]
        assert set(statuses) == {http.client.OK, http.client.SERVICE_UNAVAILABLE}
