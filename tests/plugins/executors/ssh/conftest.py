import pytest

from tests.support.ssh_host import SshHost


@pytest.fixture
def one(tmp_path):
    with SshHost(tmp_path / "one", "one") as host:
        yield host


@pytest.fixture
def two(tmp_path):
    with SshHost(tmp_path / "two", "two") as host:
        yield host
