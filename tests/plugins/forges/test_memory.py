"""The simulator's forge keeps the same contract as the real ones."""

import pytest

from sweepd.engine.services.clock import Clock
from sweepd.testing import ForgeContract
from tests.support.simulation.forge import MemoryForge, MemorySite


@pytest.fixture
def site(tmp_path):
    return MemorySite(tmp_path, Clock())


@pytest.fixture
def create(site):
    return lambda: MemoryForge(site)


class TestMemory(ForgeContract):
    pass
