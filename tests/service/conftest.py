import pytest

from tests.support.service import Service
from tests.support.webhook import Receiver


@pytest.fixture
def service(tmp_path):
    with Service(tmp_path).start() as started:
        yield started


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
