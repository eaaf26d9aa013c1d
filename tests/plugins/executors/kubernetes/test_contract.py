import pytest

from sweepd.testing.executor import ExecutorContract
from sweepd.testing.executor_driver import MemoryStorage
from sweepd_plugins.executors.kubernetes import KubernetesSettings
from sweepd_plugins.executors.kubernetes.executor import KubernetesExecutor
from tests.support.daemon import wait_for
from tests.support.kube.rig import without_pilot

SECRET = ("db", "hunter2 $(it's)")


class TestKubernetes(ExecutorContract):
    @pytest.fixture
    def make_executor(self, kube):
        kube.add_secret(*SECRET)
        yield lambda context: without_pilot(KubernetesExecutor(kube.config(), context), kube.image)
        wait_for(lambda: not kube.leftovers())

    @pytest.fixture
    def shape_defaults(self, kube):
        return {"image": kube.image, "settings": KubernetesSettings()}

    @pytest.fixture
    def secret(self):
        return SECRET

    @pytest.fixture
    def storage(self, request, cluster):
        return request.getfixturevalue("object_store") if cluster.folder else MemoryStorage()
