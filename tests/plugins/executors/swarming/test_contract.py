import random

import pytest

from sweepd_plugins.executors.swarming import SwarmingConfig, SwarmingSettings
from sweepd_plugins.executors.swarming.executor import SwarmingExecutor
from tests.support.job_contract import FullContract


class TestSwarming(FullContract):
    """One call in ten meets a fault, which the contract must not notice."""

    @pytest.fixture
    def secret(self):
        return "password", "correct horse $battery"

    @pytest.fixture
    def shape_defaults(self):
        return {"settings": SwarmingSettings(), "image": "ignored:latest"}

    @pytest.fixture
    def make_executor(self, server, secret, tmp_path):
        name, value = secret
        (tmp_path / name).write_text(value)
        choose = random.Random(1).choice
        server.pick_fault = lambda method: choose(["lost reply", "bare 404", 13, *[None] * 27])
        keys = server.config(poll_interval=0.05, secrets={name: {"file": str(tmp_path / name)}})
        return lambda context: SwarmingExecutor(SwarmingConfig.model_validate(keys), context)
