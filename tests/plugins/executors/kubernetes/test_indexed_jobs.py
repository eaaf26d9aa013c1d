import hashlib
import json
import os
import time
from pathlib import Path

import pytest

from sweepd.plugin import Input, Refused
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes.pods import Pod
from tests.support.kube.rig import finish_all, poll_all_until, says, sh
from tests.support.needs import need_program

HOST_PROGRAMS = {"name": "usr", "hostPath": {"path": "/usr"}, "mountPath": "/usr", "readOnly": True}


def file_input(folder, name, size):
    content = os.urandom(size)
    (folder / name).write_bytes(content)
    return Input(name=name, size=size, digest=hashlib.sha256(content).hexdigest())


def test_settings_reach_the_pod_and_a_secret_only_by_reference(kube, make_rig):
    kube.add_secret("db", "hunter2")
    kube.create("ServiceAccount", "runner")
    kube.create("ConfigMap", "notes", data={"greeting": "hello"})
    toleration = {"key": "dedicated", "operator": "Exists"}
    settings = {
        "image_pull_policy": "IfNotPresent",
        "node_selector": {"kubernetes.io/os": "linux"},
        "tolerations": [toleration],
        "service_account": "runner",
        "labels": {"team": "perf"},
        "annotations": {"note": "it's $5"},
        "volumes": [{"name": "notes", "configMap": {"name": "notes"}, "mountPath": "/notes"}],
        "pod": {
            "securityContext": {"runAsUser": 65534},
            "containers": [{"name": "main", "securityContext": {"readOnlyRootFilesystem": True}}],
        },
    }
    launch = make_rig().start(
        [sh('cat /notes/greeting; id -u; echo "$KEY"; touch "$TMPDIR/x" && ! touch /tmp/x 2>&-')],
        kubernetes=settings,
        secrets={"KEY": "db"},
        cpu=0.5,
        memory=2**26,
    )
    [result] = launch.finish()
    assert (result.outcome, log_of(result)) == ("succeeded", b"hello65534\n***\n")

    [job], [pod] = kube.list("jobs", "batch/v1"), kube.list("pods")
    assert (result.external_id, result.host) == (pod["metadata"]["name"], pod["spec"]["nodeName"])
    for made in (job, pod):
        assert made["metadata"]["labels"]["team"] == "perf"
        assert made["metadata"]["annotations"]["note"] == "it's $5"
    assert toleration in pod["spec"]["tolerations"]
    assert pod["spec"]["serviceAccountName"] == "runner"
    assert pod["spec"]["nodeSelector"] == settings["node_selector"]
    amounts = {"cpu": "500m", "memory": "67108864"}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    [payload] = kube.list("configmaps", labelSelector="sweepd/batch")
    assert payload["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert "hunter2" not in json.dumps([job, pod, payload])


def test_a_misspelt_pod_field_is_refused_not_dropped(rig):
    launch = rig.prepare([sh("true")], kubernetes={"pod": {"hostNetwerk": True}})
    with pytest.raises(Refused, match="hostNetwerk"):
        launch.submit()
    launch.release()


def test_a_sidecar_holds_up_neither_the_result_nor_the_next_job(kube, rig):
    sidecar = {"name": "mesh", "image": kube.image, "command": ["sleep", "9999"]}
    launch = rig.start(
        [sh("echo 0")], [sh("echo 1")], width=1, kubernetes={"pod": {"containers": [sidecar]}}
    )
    assert [(x.outcome, log_of(x)) for x in launch.finish()] == [
        ("succeeded", b"0\n"),
        ("succeeded", b"1\n"),
    ]


def test_the_logs_of_sidecars_and_init_containers_follow_the_pods_last_item(kube, make_rig):
    def container(name, text):
        mount = {"name": "sweepd-work", "mountPath": "/shared"}
        command = ["sh", "-c", text]
        return {"name": name, "image": kube.image, "command": command, "volumeMounts": [mount]}

    kube.add_secret("db", "hunter2")
    kube.allow("", "secrets", "get")
    rig = make_rig()
    talkative = "echo heard hunter2; >/shared/up; while sleep 0.1; do echo more; done"
    pod = {
        "initContainers": [container("load", "echo loaded")],
        "containers": [container("server", talkative)],
    }
    tasks = [sh("until [ -e /sweepd/work/up ]; do sleep 0.1; done; echo 0"), sh("sleep 2; echo 1")]
    launch = rig.start(tasks, kubernetes={"pod": pod}, secrets={"KEY": "db"})
    broken = {"pod": {"initContainers": [container("load", "echo no data; exit 3")]}}
    (first, last), [failed] = finish_all(launch, rig.start([sh("true")], kubernetes=broken))
    log, header = log_of(last), f"\n[sweepd: pod {last.external_id}, container %s]\n"
    assert (log_of(first), log[slice(*last.measured)]) == (b"0\n", b"1\n")
    assert log.decode().startswith(f"1\n{header % 'load'}loaded\n{header % 'server'}heard ***\n")
    assert failed.outcome == "failed" and log_of(failed).endswith(b"container load]\nno data\n")

    rig.restart()
    launch.forget_results()
    assert log_of(launch.finish()[1]) == log


def test_an_exclusive_item_has_its_node_to_itself(own_cluster, kube, rig):
    holder = rig.start([sh("exec sleep 600")], exclusive=True)
    holder.poll_until(lambda: says(holder, "running"))
    others = [rig.start([sh("true")], exclusive=exclusive) for exclusive in (True, False)]
    poll_all_until(others, lambda: all(says(x, "queued", "anti-affinity") for x in others))
    holder.cancel([0])
    results = finish_all(holder, *others)
    assert [x.outcome for [x] in results] == ["cancelled", "succeeded", "succeeded"]


def test_cancelling_everything_starts_nothing_new_and_keeps_the_log(kube, rig):
    launch = rig.start([sh("echo begun; exec sleep 600")], [sh("true")], [sh("true")], width=1)
    launch.poll_until(lambda: says(launch, "running") and launch.log(0))
    launch.cancel([0, 1, 2])
    launch.poll()
    rig.restart()
    results = launch.finish()
    assert [x.outcome for x in results] == ["cancelled"] * 3
    assert log_of(results[0]).startswith(b"begun\n")
    [pod] = map(Pod.read, kube.list("pods"))
    assert pod.over


def test_a_twin_is_stopped_and_never_read(kube, rig):
    launch = rig.start([sh('echo "$HOSTNAME"; exec sleep 600')])
    launch.poll_until(lambda: launch.log(0))
    [pod] = kube.list("pods")
    labels = {"sweepd/batch": launch.batch.name}
    metadata = {"name": "twin", "labels": labels, "annotations": pod["metadata"]["annotations"]}
    spec = pod["spec"] | {"hostname": "twin"}
    kube.api.create(kube.path("pods"), {"metadata": metadata, "spec": spec})
    launch.poll_until(lambda: "twin" not in kube.leftovers())
    assert launch.latest[0].external_id == pod["metadata"]["name"]
    assert b"twin" not in launch.log(0)


def test_more_than_a_config_map_holds_needs_no_object_store(rig):
    inputs = [file_input(rig.folder, name, 700_000) for name in "ab"]
    padding = f"# {'x' * 98}\n" * 11_000
    [result] = rig.run([{"inputs": inputs}], script=f"{padding}sha256sum a b", has_inputs=True)
    assert log_of(result).decode() == "".join(f"{x.digest}  {x.name}\n" for x in inputs)


def test_a_large_input_without_an_object_store_is_refused_before_anything_starts(kube, rig):
    task = sh("true") | {"inputs": [file_input(rig.folder, "big", 2_000_000)]}
    launch = rig.prepare([task], has_inputs=True)
    with pytest.raises(Refused, match=r'inputs: big \(2,000,000 bytes\).*type = "s3"'):
        launch.submit()
    assert not kube.leftovers()


def test_large_inputs_and_outputs_go_through_s3(make_rig, object_store, minio):
    assert Path(need_program("curl")).is_relative_to("/usr")
    rig = make_rig(storage=object_store)
    big = file_input(rig.folder, "big", 6_000_000)
    launch = rig.start(
        [sh('cp big "$SWEEPD_OUT/copy"') | {"inputs": [big]}],
        has_inputs=True,
        outputs=["copy"],
        kubernetes={"volumes": [HOST_PROGRAMS]},
    )
    [result] = launch.finish()
    assert result.outcome == "succeeded", log_of(result)
    assert (result.outputs / "copy").read_bytes() == (rig.folder / "big").read_bytes()
    assert len(minio.keys(f"staging/{launch.batch.name}/")) == 2
    launch.release()
    assert not minio.keys(f"staging/{launch.batch.name}/")


def test_outputs_are_sent_though_the_keys_that_first_signed_for_them_are_gone(
    kube, make_rig, object_store, monkeypatch
):
    presign = object_store.presign
    monkeypatch.setattr(
        object_store, "presign", lambda *x: presign(*x).replace("Credential=", "Credential=gone")
    )
    rig = make_rig(storage=object_store)
    script = """echo begun
        while grep -q Credential=gone /sweepd/payload/links-0; do sleep 0.2; done
        head -c 5000000 /dev/zero >"$SWEEPD_OUT/large" """
    launch = rig.start([sh(script)], outputs=["large"], kubernetes={"volumes": [HOST_PROGRAMS]})
    launch.poll_until(lambda: launch.log(0))
    monkeypatch.setattr(object_store, "presign", presign)
    # The kubelet would look again within a minute or two. A change to the pod makes it look now.
    pod = f"{kube.path('pods')}/{launch.latest[0].external_id}"

    def nudged():
        kube.api.patch(pod, {"metadata": {"annotations": {"nudge": str(time.time())}}})
        return not launch.pending

    launch.poll_until(nudged)
    [result] = launch.finish()
    assert (result.outputs / "large").stat().st_size == 5_000_000, log_of(result)
