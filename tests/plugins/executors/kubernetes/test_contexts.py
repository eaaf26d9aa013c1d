"""Someone switches the kubeconfig's current context while jobs are under way."""

import pytest

from sweepd.plugin import TryLater
from tests.support.kube.rig import sh


def test_jobs_are_looked_for_only_in_the_context_where_they_began(kube, rig):
    launch = rig.start([sh("true")])
    original = kube.kubeconfig.read_text()
    kube.kubeconfig.write_text(original.replace('"test"', '"production"'))
    rig.restart()
    with pytest.raises(TryLater, match='context = "test"'):
        rig.executor.poll(launch.batch, launch.handle, launch.pending)
    kube.kubeconfig.write_text(original)
    rig.restart()
    assert launch.finish()[0].outcome == "succeeded"
