"""States that one healthy node cannot be brought to show."""

from dataclasses import replace

import pytest

from sweepd_plugins.executors.kubernetes import adaptors, verdicts
from sweepd_plugins.executors.kubernetes import pods as diagnosis
from sweepd_plugins.executors.kubernetes.pods import Pod, seconds

START, END, LATER = (f"2026-01-01T00:00:{second}Z" for second in (10, 20, 30))
MUCH_LATER = "2026-01-01T01:00:00Z"


def pod(exit_code=None, reason="", deleted=None, waiting=None, **status):
    state = {"running": {"startedAt": START}}
    if exit_code is not None:
        times = {"startedAt": START, "finishedAt": END}
        state = {"terminated": {"exitCode": exit_code, "reason": reason, **times}}
    if waiting:
        state = {"waiting": dict(zip(("reason", "message"), waiting, strict=True))}
    metadata = {"name": "p", "namespace": "n", "uid": "u", "resourceVersion": "1"}
    return Pod.read(
        {
            "metadata": metadata | {"creationTimestamp": START, "deletionTimestamp": deleted},
            "spec": {"nodeName": "spot-1", "containers": [{"name": "main"}]},
            "status": {"containerStatuses": [{"name": "main", "state": state}], **status},
        }
    )


def disrupted(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason}]


@pytest.mark.parametrize(
    ("ended", "outcome", "words"),
    [
        (pod(0, deleted=MUCH_LATER), "succeeded", ""),
        (pod(0, deleted=LATER).after(pod(0)), "succeeded", ""),
        (pod(0, deleted=LATER), "infra_failed", "deleted"),
        (pod(0, deleted=MUCH_LATER).after(pod(deleted=START)), "infra_failed", "deleted"),
        (pod(0, deleted=START), "infra_failed", "deleted"),
        (pod(0, conditions=disrupted("PreemptionByScheduler")), "infra_failed", "Preemption"),
        (pod(137, conditions=disrupted("TerminationByKubelet")), "infra_failed", "evicted"),
        (pod(137, "ContainerStatusUnknown", phase="Failed"), "lost", "not known"),
        (replace(pod(137, "Error"), has_memory_limit=True), "out_of_memory", "resources.memory"),
        (replace(pod(137, "Error"), has_memory_limit=True, stopped=True), "failed", "137"),
        (pod(255, "Unknown"), "infra_failed", "spot-1 restarted"),
        (pod(255, "Error"), "failed", "255"),
        (pod(phase="Failed", message="Node didn't have enough"), "infra_failed", "spot-1"),
    ],
)
def test_endings(ended, outcome, words):
    end = diagnosis.ending(ended)
    assert ended.over and end.outcome == outcome and words in end.reason


def test_a_pod_on_a_dead_node_is_given_up_after_a_while():
    stranded = pod(deleted=END, conditions=disrupted("DeletionByTaintManager"))
    assert not stranded.as_of(seconds(LATER)).over
    given_up = stranded.as_of(seconds(LATER) + 60)
    assert given_up.over and diagnosis.ending(given_up).outcome == "infra_failed"


@pytest.mark.parametrize(
    ("waiting", "outcome"),
    [
        (("ErrImagePull", "pull access denied, repository does not exist"), "rejected"),
        (("ImagePullBackOff", "manifest unknown"), "rejected"),
        (("ErrImagePull", 'failed to resolve reference "a/b:1": a/b:1: not found'), "rejected"),
        (("CreateContainerConfigError", "couldn't find key a in Secret n/db"), "rejected"),
        (("CreateContainerConfigError", "container has runAsNonRoot and image will"), "rejected"),
        (("ContainerCreating", ""), None),
        (("CrashLoopBackOff", "back-off 10s restarting failed container"), None),
        (("CreateContainerError", "executable file `sh` not found in $PATH"), "failed"),
    ],
)
def test_which_waits_are_hopeless(waiting, outcome, monkeypatch):
    monkeypatch.setattr(diagnosis, "START_PATIENCE_SECONDS", 0)
    end = diagnosis.StartWatch().start_failure(pod(waiting=waiting))
    assert (end and end.outcome) == outcome


@pytest.mark.parametrize(
    "waiting",
    [
        ("ErrImagePull", "pull QPS exceeded"),
        ("ErrImagePull", "failed to unpack: parent snapshot sha256:1 does not exist: not found"),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out waiting"),
        ("CreateContainerConfigError", "services have not yet been read at least once"),
        ("ImageInspectError", "Failed to inspect image"),
        ("CreateContainerError", "context deadline exceeded"),
    ],
)
def test_one_nodes_trouble_rejects_nothing_and_is_not_waited_on_for_ever(waiting, monkeypatch):
    watch = diagnosis.StartWatch()
    assert watch.start_failure(pod(waiting=waiting)) is None
    monkeypatch.setattr(diagnosis, "START_PATIENCE_SECONDS", 0)
    assert watch.start_failure(pod(waiting=waiting)).outcome == "infra_failed"


@pytest.mark.parametrize(
    ("pods", "outcome"),
    [
        ([pod(1), pod(143, deleted=START)], "failed"),
        ([pod(143, conditions=disrupted("PreemptionByScheduler")), pod(1)], "infra_failed"),
        ([pod(137, "OOMKilled"), pod(1)], "out_of_memory"),
        ([], "failed"),
        ([pod(deleted=START)], "infra_failed"),
        ([pod(1), pod(deleted=START)], "failed"),
    ],
)
def test_a_resources_failure_is_put_down_to_its_first_cause(pods, outcome):
    assert (
        verdicts.verdict(adaptors.ResourceStatus(False, "MPIJob failed", None), pods).outcome
        == outcome
    )


CUT_SHORT, VANISHED = pod(0, deleted=START), replace(pod(), gone=True)


@pytest.mark.parametrize(
    ("pods", "job", "outcome"),
    [
        ([CUT_SHORT], {}, "infra_failed"),
        ([pod(0, conditions=disrupted("EvictionByEvictionAPI"))], {}, "infra_failed"),
        ([VANISHED], {}, "lost"),
        ([], {}, "lost"),
        ([CUT_SHORT, pod(0)], {}, "succeeded"),
        ([CUT_SHORT, pod(0)], {"completions": 2}, "infra_failed"),
        ([CUT_SHORT, pod(0)], {"completions": 2, "successPolicy": {}}, "succeeded"),
        ([pod(0, "OOMKilled")], {}, "out_of_memory"),
        # An operator may stop or delete its pods once the work is done.
        ([CUT_SHORT], None, "infra_failed"),
        ([CUT_SHORT, pod(0)], None, "succeeded"),
        ([CUT_SHORT, VANISHED], None, "succeeded"),
        ([pod(deleted=START)], None, "succeeded"),
        ([], None, "succeeded"),
    ],
)
def test_a_resources_success_must_be_borne_out_by_its_pods(pods, job, outcome):
    needed = 0 if job is None else verdicts.successes_needed({"spec": job})
    assert (
        verdicts.verdict(adaptors.ResourceStatus(True, "", None), pods, needed).outcome == outcome
    )
