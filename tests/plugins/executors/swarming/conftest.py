import pytest

from tests.support.swarming.driver import Driver
from tests.support.swarming.server import Swarming


@pytest.fixture(autouse=True)
def no_luci_context(monkeypatch):
    monkeypatch.delenv("LUCI_CONTEXT", raising=False)


@pytest.fixture
def server(tmp_path):
    with Swarming(tmp_path / "swarming", bots=2) as server:
        yield server
    assert server.invalid == []


@pytest.fixture
def farm(server, tmp_path):
    return Driver(server, tmp_path)
