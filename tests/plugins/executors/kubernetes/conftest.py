import pytest

from tests.support.daemon import wait_for
from tests.support.kube.fixtures import cluster, kube, own_cluster, pytest_collection_modifyitems
from tests.support.kube.proxy import Proxy
from tests.support.kube.registry import Registry
from tests.support.kube.rig import Rig

__all__ = ["cluster", "kube", "own_cluster", "pytest_collection_modifyitems"]


@pytest.fixture
def make_rig(kube, tmp_path):
    """Every test that uses it also shows that releasing its batches leaves nothing behind."""
    rigs = []

    def make(**options):
        rigs.append(Rig(kube, tmp_path, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.tidy_up()
    wait_for(lambda: not kube.leftovers())


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def proxy(kube):
    with Proxy(kube.cluster) as proxy:
        kube.connect_through(proxy.url)
        yield proxy


@pytest.fixture(scope="session")
def registry(own_cluster):
    with Registry() as registry:
        own_cluster.expose(registry.port)
        yield registry


@pytest.fixture
def object_store(own_cluster, minio):
    address = own_cluster.expose(int(minio.address.rpartition(":")[2]))
    return minio.storage(job_endpoint=f"http://{address}")
