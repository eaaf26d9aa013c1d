import pytest

from sweepd_plugins.executors.slurm import SlurmConfig, SlurmSettings
from sweepd_plugins.executors.slurm.executor import SlurmExecutor
from tests.support.job_contract import FullContract

pytestmark = pytest.mark.xdist_group("slurm")


class TestSlurm(FullContract):
    @pytest.fixture
    def shape_defaults(self):
        return {"settings": SlurmSettings(), "image": "ignored:latest"}

    @pytest.fixture
    def make_executor(self, slurm, work_dir, secrets_table):
        keys = slurm.config(work_dir, secrets=secrets_table, squeue_interval=0.3)
        return lambda context: SlurmExecutor(SlurmConfig.model_validate(keys), context)
