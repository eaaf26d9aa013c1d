import pytest

from tests.support.simulation.world import World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as made:
        yield made
