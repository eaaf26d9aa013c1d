"""For a conftest.py to import: `cluster`, `kube` and `pytest_collection_modifyitems`.

However many folders import them, one cluster serves the whole test run.
"""

import contextlib

import pytest

from tests.support.kube.cluster import Cluster, running_cluster
from tests.support.kube.namespace import Namespace
from tests.support.kube_cluster.commands import Failure
from tests.support.needs import unavailable

_CLUSTER = pytest.StashKey[Cluster]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker takes all that use the cluster, so that only one is started."""
    for item in items:
        if "cluster" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("kube"))


class _StopAfterLastUse:
    """Even an idle cluster takes CPU time from the tests that come after its own."""

    def __init__(self, session, stop):
        users = [item for item in session.items if "cluster" in item.fixturenames]
        self._last, self._stop = users[-1], stop

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item):
        try:
            return (yield)
        finally:
            if item is self._last:
                self._stop()


@pytest.fixture(scope="session")
def cluster(request, pytestconfig):
    if _CLUSTER not in pytestconfig.stash:
        stack = contextlib.ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.pluginmanager.register(_StopAfterLastUse(request.session, stack.close))
        try:
            pytestconfig.stash[_CLUSTER] = stack.enter_context(running_cluster())
        except (Failure, FileNotFoundError) as error:
            unavailable(f"no Kubernetes cluster ({error}); or set SWEEPD_TEST_KUBECONFIG")
    return pytestconfig.stash[_CLUSTER]


@pytest.fixture(scope="session")
def own_cluster(cluster):
    """For tests that restart the API server, let pods reach the host, or count on one node."""
    if cluster.folder is None:
        pytest.skip("needs the tests' own cluster")
    return cluster


@pytest.fixture
def kube(cluster, tmp_path):
    with Namespace(cluster, tmp_path / "kube") as namespace:
        yield namespace
