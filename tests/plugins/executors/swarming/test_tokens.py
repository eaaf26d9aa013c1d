import json
import time

import pytest

from sweepd.plugin import TryLater
from sweepd_plugins.executors.swarming import SwarmingConfig
from sweepd_plugins.executors.swarming.auth import EMAIL_SCOPE, Connections, Tokens
from tests.support.swarming.auth import Issuer, LocalAuth
from tests.support.swarming.driver import outcomes


@pytest.fixture
def issuer(server):
    server.issuer = Issuer()
    return server.issuer


@pytest.fixture
def local_auth(issuer, tmp_path, monkeypatch):
    with LocalAuth(issuer) as service:
        monkeypatch.setenv("LUCI_CONTEXT", str(service.write_context(tmp_path / "context.json")))
        yield service


@pytest.mark.parametrize("source", ["token_file", "token_command"])
@pytest.mark.parametrize("form", ["{token}\n", '{{"token": "{token}", "expiry": {expiry}}}'])
def test_a_rotated_token_is_picked_up(farm, issuer, tmp_path, source, form):
    def rotate():
        issuer.expire_all()
        token, expiry = issuer.issue()
        file.write_text(form.format(token=token, expiry=expiry))

    file = tmp_path / "token"
    farm.restart(**{source: str(file) if source == "token_file" else ["cat", str(file)]})
    rotate()
    work = farm.submit()
    issuer.expire_all()
    with pytest.raises(TryLater, match="does not accept the credentials"):
        work.poll()
    rotate()
    assert outcomes(work.finish()) == ["succeeded"]


def test_luci_context_gives_one_token_for_many_calls_and_another_when_refused(farm, local_auth):
    work = farm.submit(tasks=4)
    assert local_auth.issuer.issued == 1
    local_auth.issuer.expire_all()
    assert outcomes(work.finish()) == ["succeeded"] * 4
    assert local_auth.issuer.issued == 2


def test_a_token_is_replaced_before_it_expires(server, local_auth):
    now = time.time()
    config = SwarmingConfig.model_validate(server.config())
    tokens = Tokens(config, Connections(), EMAIL_SCOPE, clock=lambda: now + elapsed)
    for elapsed, issued in (0, 1), (3000, 1), (3590, 2):
        tokens.post(f"{server.url}/prpc/swarming.v2.Tasks/ListTasks", {}, {})
        assert local_auth.issuer.issued == issued, elapsed
    assert server.calls["ListTasks"] == 3


def test_a_proxys_401_brings_a_new_token(farm, server, local_auth):
    server.inject("NewTask", "bare 401")
    farm.submit()
    assert (local_auth.issuer.issued, len(server.tasks)) == (2, 1)


def test_a_luci_context_with_no_account_means_anonymous(farm, tmp_path, monkeypatch):
    (tmp_path / "context.json").write_text(json.dumps({"local_auth": {"rpc_port": 1}}))
    monkeypatch.setenv("LUCI_CONTEXT", str(tmp_path / "context.json"))
    assert outcomes(farm.run()) == ["succeeded"]


def test_the_local_auth_services_complaint_is_passed_on(farm, local_auth):
    local_auth.error = "not logged in"
    with pytest.raises(TryLater, match="not logged in"):
        farm.submit()


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"token_file": "/nonexistent"}, "cannot read token_file /nonexistent"),
        ({"token_command": ["/nonexistent"]}, "cannot run token_command /nonexistent"),
        ({"token_command": ["sh", "-c", "echo log in >&2; exit 3"]}, "exited with 3: log in"),
        ({"token_command": ["true"]}, "gave no token"),
        ({"token_command": ["echo", "hunter2 and more"]}, "gave no token"),
        ({"token_command": ["echo", '{"token": "hunter2", "expiry": []']}, "gave no token"),
    ],
)
def test_no_token_is_a_delay_that_names_its_cause(farm, server, config, complaint):
    farm.restart(**config)
    with pytest.raises(TryLater, match=complaint) as caught:
        farm.submit()
    assert "hunter2" not in str(caught.value)
    assert not server.calls


def test_a_proxy_in_the_environment_does_not_see_loopback_calls(farm, local_auth, monkeypatch):
    monkeypatch.setenv("http_proxy", local_auth.url)
    monkeypatch.setenv("no_proxy", "")
    assert outcomes(farm.run()) == ["succeeded"]


def test_with_no_credentials_at_all_work_waits_for_them(farm, issuer, monkeypatch):
    monkeypatch.delenv("LUCI_CONTEXT", raising=False)
    with pytest.raises(TryLater, match=r"anonymous:anonymous.*`token_command`"):
        farm.submit()
