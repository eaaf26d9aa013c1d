import pytest

from sweepd_plugins.executors.swarming.api import call_prpc
from tests.support.swarming.driver import Driver
from tests.support.swarming.server import Swarming


@pytest.fixture(autouse=True)
def no_luci_context(monkeypatch):
    monkeypatch.delenv("LUCI_CONTEXT", raising=False)


@pytest.fixture(autouse=True)
def no_pause_between_retries(monkeypatch):
    monkeypatch.setattr(call_prpc.retry, "sleep", lambda seconds: None)


@pytest.fixture
def server(tmp_path):
    with Swarming(tmp_path / "swarming", bots=2) as server:
        yield server
    assert server.invalid == []


@pytest.fixture
def farm(server, tmp_path):
    return Driver(server, tmp_path)
