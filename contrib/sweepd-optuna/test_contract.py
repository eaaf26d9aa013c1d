import pytest
import sweepd_optuna

from sweepd.testing.tuner import TunerContract


class TestOptuna(TunerContract):
    @pytest.fixture
    def tuner(self):
        return sweepd_optuna.register_tuners()[0]
