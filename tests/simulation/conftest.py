import pytest

from tests.support.simulation.service import SimulatedService
from tests.support.simulation.world import World
from tests.support.webhook import Receiver


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        yield made


@pytest.fixture
def script():
    """How tasks end in `service`. A module whose commands print or fail overrides this."""
    return lambda run, task: {}


@pytest.fixture
def service(tmp_path, script):
    with SimulatedService(tmp_path, script) as made:
        yield made


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
