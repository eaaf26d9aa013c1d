import json

import pytest

from sweepd_plugins.executors.kubernetes import pods
from tests.support.daemon import wait_for
from tests.support.kube.doomed_node import NODES, DoomedNode
from tests.support.kube.node_tuning import PROFILES, NodeTuningOperator
from tests.support.kube.rig import finish_all, poll_all_until, says, sh


@pytest.fixture
def node(own_cluster, kube, monkeypatch):
    monkeypatch.setattr(pods, "_UNCONFIRMED_SECONDS", 1)
    with DoomedNode(kube) as node:
        yield node


@pytest.mark.parametrize("may_set_status", [True, False])
def test_a_dead_node_costs_only_the_items_that_ran_there(
    kube, proxy, node, rig, tmp_path, may_set_status
):
    if not may_set_status:
        proxy.refusals = {rf"PATCH \S+/status\?({n})?": (403, "forbidden") for n in range(20)}
    main = {"name": "main", "image": kube.image, "command": ["true"]}
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [main]}}}
    (tmp_path / "job.yaml").write_text(
        json.dumps({"apiVersion": "batch/v1", "kind": "Job", "spec": spec})
    )
    indexed = rig.start([sh("true")], [sh("true")], width=1, kubernetes=node.settings)
    manifest = rig.start([{}], kubernetes=node.settings | {"manifest": "job.yaml"})
    node.start_pods(2)
    poll_all_until([indexed, manifest], lambda: says(manifest, "running"))
    node.die()
    node.add_healthy_node()
    [stranded, later], [alone] = finish_all(indexed, manifest)
    assert [x.outcome for x in (stranded, later, alone)] == [
        "infra_failed",
        "succeeded",
        "infra_failed",
    ]
    assert "DeletionByTaintManager" in stranded.reason
    if may_set_status:
        job = kube.api.get(f"{kube.path('jobs', 'batch/v1')}/{indexed.batch.name}")
        assert job["status"]["failedIndexes"] == "0", "no twin was started"
    indexed.release()
    manifest.release()
    wait_for(lambda: not kube.leftovers())


def test_tuning_waits_for_no_dead_node(kube, node, rig):
    settings = node.settings | {"tuning": {"profile": "latency"}}
    with NodeTuningOperator(kube) as operator:
        node.add_healthy_node()
        launch = rig.start([sh("true")], kubernetes=settings)
        launch.poll_until(lambda: says(launch, "queued", f"node {node.name} to apply"))
        node.die()
        assert launch.finish()[0].host == operator.node
        # As if it had died later, with the profile on.
        held = {"labels": {"sweepd/tuned-by": launch.batch.name}}
        kube.api.patch(f"{NODES}/{node.name}", {"metadata": held})
        status = kube.api.get(f"{PROFILES}/{operator.node}")["status"]
        profile = {"apiVersion": "tuned.openshift.io/v1", "kind": "Profile", "status": status}
        kube.api.create(PROFILES, profile | {"metadata": {"name": node.name}})
        launch.release()
        kube.api.delete(f"{PROFILES}/{node.name}")
        assert operator.is_restored
        assert not list(kube.api.items(NODES, labelSelector="sweepd/tuned-by"))
