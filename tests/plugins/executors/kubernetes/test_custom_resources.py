"""Manifests, on the real API server with stand-in operators."""

import pytest
import yaml

from sweepd.plugin import Refused
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes.pods import condition
from tests.support.daemon import wait_for
from tests.support.kube.operators import API_VERSIONS, Operators
from tests.support.kube.rig import finish_all, says

AWKWARD = "x\"\n  privileged: true\n# it's $(HOME) $$ ${{ other }} {a: [1]}"
COMMAND = ["sh", "-c", 'printf "[%s]" "$0"; exit "$1"', "${{ text }}", "${{ code }}"]
TRIAL_ADAPTOR = {
    "succeeded": "status.state == 'Complete'",
    "failed": "status.state == 'Failed'",
    "reason": "status.message",
    "pods": {"example.com/trial": "metadata.name"},
}


def template(image, command=COMMAND, *sidecars):
    containers = [{"name": "work", "image": image, "command": command}, *sidecars]
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": containers}
    return {"spec": spec}


def specs(image):
    work = {"template": template(image)}
    idle = {"template": template(image, ["sh", "-c", "echo noise; exec sleep 600"])}
    return {
        "JobSet": {"replicatedJobs": [{"name": "all", "template": {"spec": work}}]},
        "MPIJob": {"mpiReplicaSpecs": {"Launcher": work, "Worker": idle}},
        "PyTorchJob": {"pytorchReplicaSpecs": {"Master": work}},
        "TFJob": {"tfReplicaSpecs": {"Chief": work}},
        "TrainJob": {"trainer": {"image": image, "command": COMMAND}},
        "Benchmark": {"workload": {"name": "fio", "args": {"image": image, "command": COMMAND}}},
        "Trial": work,
    }


def start(rig, kind, spec, *codes, adaptor=None, **shape):
    manifest = {"apiVersion": API_VERSIONS.get(kind, "batch/v1"), "kind": kind, "spec": spec}
    file = rig.folder / f"{len(list(rig.folder.glob('*.yaml')))}.yaml"
    file.write_text(yaml.safe_dump(manifest))
    jobs = [[{"values": {"text": AWKWARD, "code": code}}] for code in codes]
    return rig.start(*jobs, kubernetes={"manifest": file.name, "adaptor": adaptor}, **shape)


def test_each_adaptor_tells_success_from_failure_and_reads_the_right_pods(kube, rig):
    kube.grant("rbac-manifests.yaml")
    kube.allow("example.com", "trials", "create", "get", "list", "delete", "deletecollection")
    with Operators(kube, API_VERSIONS) as operators:
        launches = [
            start(rig, kind, spec, "0", "3", adaptor=TRIAL_ADAPTOR if kind == "Trial" else None)
            for kind, spec in specs(kube.image).items()
        ]
        for kind, (good, bad) in zip(specs(""), finish_all(*launches), strict=True):
            assert (kind, good.outcome, good.log_incomplete) == (kind, "succeeded", False)
            assert (kind, bad.outcome, bad.exit_code) == (kind, "failed", 3)
            assert bad.reason.startswith(f"{kind} failed: ") and "it broke" in bad.reason
            for result in (good, bad):
                measured = log_of(result)[slice(*result.measured or [None])]
                assert measured == f"[{AWKWARD}]".encode()
        for launch in launches:
            launch.poll()
        for launch in launches:
            launch.release()
        assert not list(operators.resources())


def test_a_job_ends_with_its_main_container_and_only_its_good_try_is_measured(kube, rig):
    sidecar = {"name": "mesh", "image": kube.image, "command": ["sleep", "9999"]}
    with_sidecar = start(rig, "Job", {"template": template(kube.image, COMMAND, sidecar)}, "0", "3")
    fails_once = "[ -e /n/x ] && echo good && exit; >/n/x; echo bad; sleep 3; false"
    flaky = template(kube.image, ["sh", "-c", fails_once])
    flaky["spec"]["containers"][0]["volumeMounts"] = [{"name": "n", "mountPath": "/n"}]
    flaky["spec"] |= {"restartPolicy": "OnFailure", "volumes": [{"name": "n", "emptyDir": {}}]}
    retried = start(rig, "Job", {"template": flaky, "backoffLimit": 3}, "0")
    (good, bad), [second_try] = finish_all(with_sidecar, retried)
    assert (good.outcome, bad.outcome, bad.exit_code) == ("succeeded", "failed", 3)
    assert (second_try.outcome, second_try.log_incomplete) == ("succeeded", False)
    assert log_of(second_try).startswith(b"bad\n")
    assert log_of(second_try)[slice(*second_try.measured)] == b"good\n"


def test_a_resource_that_goes_wrong_says_how(kube, rig):
    def job(text, **container):
        spec = template(kube.image, ["sh", "-c", text])
        spec["spec"]["containers"][0] |= container
        return {"template": spec}

    # The runtime learns of the kill and of the exit apart, and must not hear of the exit first.
    starved = start(rig, "Job", job("tail /dev/zero; sleep 2"), "0", memory=2**25)
    misspelt = start(rig, "Job", job("true", comand=[]), "0")
    no_image = start(rig, "Job", job("true", image="absent:1", imagePullPolicy="Never"), "0")
    deleted, orphaned = (
        start(rig, "Job", job("trap '' TERM; echo begun; sleep 600"), "0") for _ in range(2)
    )
    for launch in (deleted, orphaned):
        launch.poll_until(lambda launch=launch: launch.log(0) == b"begun\n")
    # It stays until a poll has seen it being deleted. One that goes between polls is `lost`.
    its_pod = {"labelSelector": f"sweepd/batch={deleted.batch.name}"}
    kube.api.delete(kube.path("pods"), gracePeriodSeconds=600, **its_pod)
    deleted.poll()
    kube.api.delete(kube.path("pods"), gracePeriodSeconds=0, **its_pod)
    kube.api.delete(
        kube.path("jobs", "batch/v1"), labelSelector=f"sweepd/batch={orphaned.batch.name}"
    )
    results = [x for [x] in finish_all(starved, misspelt, no_image, deleted, orphaned)]
    outcomes = ["out_of_memory", "rejected", "rejected", "infra_failed", "lost"]
    assert [x.outcome for x in results] == outcomes
    assert "comand" in results[1].reason and "ErrImageNeverPull" in results[2].reason
    assert all(log_of(x).startswith(b"begun\n") for x in results[3:])


def test_a_deleted_pod_that_exits_0_is_no_success_though_its_job_completes(kube, rig):
    spec = template(kube.image, ["sh", "-c", "trap 'exit 0' TERM; echo begun; sleep 600 & wait"])
    spec["spec"]["terminationGracePeriodSeconds"] = 600
    # With this policy the controller waits for the exit, as any controller does that is behind.
    job = {"template": spec, "podReplacementPolicy": "Failed"}
    seen, unseen = (start(rig, "Job", job, "0") for _ in range(2))
    for launch in (seen, unseen):
        launch.poll_until(lambda launch=launch: launch.log(0) == b"begun\n")
    [kept] = kube.list("pods", labelSelector=f"sweepd/batch={seen.batch.name}")
    path = f"{kube.path('pods')}/{kept['metadata']['name']}"
    finalizers = [*kept["metadata"]["finalizers"], "example.com/keep"]
    kube.api.patch(path, {"metadata": {"finalizers": finalizers}})
    try:
        kube.api.delete(kube.path("pods"))
        wait_for(lambda: all(condition(x, "Complete") for x in kube.list("jobs", "batch/v1")))
        wait_for(lambda: len(kube.list("pods")) == 1)
        seen.poll()
    finally:
        kube.api.patch(path, {"metadata": {"finalizers": None}})
    assert [x.outcome for [x] in finish_all(seen, unseen)] == ["infra_failed", "lost"]


def test_a_new_process_adopts_a_resource_and_reports_its_end_again(kube, rig):
    launch = start(rig, "Job", {"template": template(kube.image)}, "0")
    [first] = launch.finish()
    rig.restart()
    launch.handle = launch.prepared
    launch.submit()
    launch.poll()  # its result is recorded, so this deletes it
    launch.poll_until(lambda: not kube.leftovers())
    rig.restart()
    launch.forget_results()
    [again] = launch.finish()
    assert (again, log_of(again)) == (first, f"[{AWKWARD}]".encode())
    assert not kube.leftovers()


def test_a_kind_without_its_operator_says_so(kube, rig):
    kube.grant("rbac-manifests.yaml")
    Operators(kube, ["TFJob"])
    launch = start(rig, "TFJob", specs(kube.image)["TFJob"], "0")
    launch.poll_until(lambda: says(launch, "queued", "waiting for the TFJob controller"))
    with pytest.raises(Refused, match="no namespaced kind Unheard in batch/v1"):
        start(rig, "Unheard", {}, "0", adaptor=TRIAL_ADAPTOR)
