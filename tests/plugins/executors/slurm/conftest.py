import pytest

from tests.support.daemon import wait_for
from tests.support.slurm_cluster import SlurmCluster


@pytest.fixture(scope="session")
def slurm():
    with SlurmCluster(max_array_size=4) as cluster:
        yield cluster


@pytest.fixture
def work_dir(slurm, tmp_path):
    folder = tmp_path / "it's 100%j shared"
    yield folder
    wait_for(lambda: not slurm.leftovers(folder), "the cluster to be clean", 60)
