"""Trouble between the daemon and the cluster costs time, and nothing else."""

import json
import re
import time
from pathlib import Path

import pytest

from sweepd.plugin import Refused, TryLater
from sweepd.testing.executor_driver import eventually, log_of
from sweepd_plugins.executors.kubernetes import pods
from tests.support.daemon import wait_for
from tests.support.kube.namespace import RBAC
from tests.support.kube.rig import Rig, says, sh

COUNTING = sh("for n in $(seq 30); do echo $n; sleep 0.2; done")
COUNTED = "".join(f"{n}\n" for n in range(1, 31)).encode()
NEVER = 3600


def finish_when_woken(rig, launch):
    """Polls only when the executor asks for it."""
    while launch.pending:
        assert rig.woken.wait(120)
        rig.woken.clear()
        eventually(launch.poll)
    return launch.finish()


def test_a_restart_of_the_api_server_loses_no_line(own_cluster, kube, rig, tmp_path):
    manifest = "apiVersion: batch/v1\nkind: Job\nspec:\n  template:\n    spec:\n"
    container = {"name": "main", "image": kube.image, "command": COUNTING["argv"]}
    (tmp_path / "job.yaml").write_text(
        f"{manifest}      restartPolicy: Never\n      containers: [{container}]".replace(
            "$(", "$$("
        )
    )
    with rig.watching():
        launches = [rig.start([COUNTING]), rig.start([{}], kubernetes={"manifest": "job.yaml"})]
        for launch in launches:
            launch.poll_until(lambda launch=launch: launch.log(0))
        own_cluster.restart_apiserver()
        for launch in launches:
            [result] = launch.finish()
            assert (result.outcome, log_of(result)) == ("succeeded", COUNTED)
            assert not result.log_incomplete


def test_an_expired_watch_is_renewed_and_does_the_waking(proxy, make_rig):
    rig = make_rig(poll_interval=NEVER)
    expired = []

    def expire_once(path):
        if "watch=true" not in path or expired:
            return path
        expired.append(path)
        return re.sub(r"resourceVersion=\d+", "resourceVersion=1", path)

    proxy.rewrite = expire_once
    with rig.watching():
        wait_for(lambda: proxy.count("watch=true") >= 2)
        launch = rig.start([sh("echo 0")], [sh("echo 1")])
        assert [log_of(x) for x in finish_when_woken(rig, launch)] == [b"0\n", b"1\n"]
    assert proxy.count(r"GET \S+/pods\?labelSelector=sweepd%2Fbatch%3D") <= 2


def test_listing_backs_up_a_silent_watch_which_is_then_replaced(proxy, make_rig, monkeypatch):
    monkeypatch.setattr(pods, "WATCH_SECONDS", 2)
    proxy.silences = "watch=true"
    rig = make_rig(poll_interval=0.3)
    with rig.watching():
        assert rig.run([sh("true")])[0].outcome == "succeeded"
        wait_for(lambda: proxy.count("watch=true") >= 2)


def test_a_rotated_token_is_read_again(kube, proxy, rig):
    launch = rig.start([sh("echo begun; exec sleep 600")])
    launch.poll_until(lambda: launch.log(0))
    kube.rotate_token()
    while not proxy.count("", status=401):  # the server remembers a good token for some seconds
        launch.poll()
        time.sleep(0.3)
    launch.poll()
    assert says(launch, "running")


def test_being_forbidden_to_look_never_ends_a_job(kube, rig):
    launch = rig.start([sh("echo done")])
    kube.api.delete(f"{kube.path('rolebindings', RBAC)}/sweepd")

    def is_put_off():
        try:
            rig.executor.poll(launch.batch, launch.handle, {0})
        except TryLater as error:
            return "forbidden" in str(error)

    wait_for(is_put_off)
    kube.grant("rbac.yaml")
    assert log_of(launch.finish()[0]) == b"done\n"


def test_a_passing_refusal_as_from_a_starting_server_rejects_nothing(kube, proxy, rig):
    launch = rig.prepare([sh("true")])
    elsewhere = ["default"]
    proxy.rewrite = lambda path: path.replace(kube.name, elsewhere.pop()) if elsewhere else path
    launch.submit()
    assert launch.handle["launched"] and proxy.count("", status=403) == 1


def test_a_conflict_over_a_quotas_count_rejects_nothing(proxy, rig):
    conflict = 'Operation cannot be fulfilled on resourcequotas "q": the object has been modified'
    proxy.refusals[r"POST \S+/jobs"] = 409, conflict
    launch = rig.prepare([sh("true")])
    launch.submit()
    assert launch.handle["launched"] and not proxy.refusals


def test_a_credential_plugin_that_failed_is_run_again(kube, make_rig, tmp_path):
    config = json.loads(kube.kubeconfig.read_text())
    token = Path(config["users"][0]["user"]["tokenFile"]).read_text().strip()
    version, grant = "client.authentication.k8s.io/v1", tmp_path / "grant"
    plugin = {"apiVersion": version, "command": "cat", "args": [str(grant)]}
    config["users"][0]["user"] = {"exec": plugin}
    kube.kubeconfig.write_text(json.dumps(config))
    rig = make_rig()
    launch = rig.prepare([sh("true")])
    with pytest.raises(TryLater, match="`exec` plugin"):
        rig.executor.submit(launch.batch, launch.handle)
    status = {"token": token}
    grant.write_text(
        json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    )
    assert rig.executor.submit(launch.batch, launch.handle)["launched"]


def test_a_wrong_namespace_is_named_as_the_likely_fault(kube, tmp_path):
    with pytest.raises(Refused, match=f"of namespace '{kube.name}', so check the executor's `name"):
        Rig(kube, tmp_path, namespace="bnech").start([sh("true")])


def test_a_create_whose_answer_is_lost_is_adopted(kube, proxy, rig):
    trap = proxy.trap(r"POST \S+/jobs", passes=True)
    trap.opened.set()
    assert rig.run([sh("true")])[0].outcome == "succeeded"
    assert trap.sprung.is_set() and proxy.count(r"POST \S+/jobs") == len(kube.list("pods")) == 1


def test_a_create_that_lands_after_a_cancel_is_found_and_stopped(kube, proxy, rig):
    trap = proxy.trap(r"POST \S+/jobs", passes=False)
    trap.opened.set()
    launch = rig.prepare([sh("exec sleep 600")])
    with pytest.raises(TryLater):
        rig.executor.submit(launch.batch, launch.handle)
    rig.restart()
    launch.cancel([0])
    launch.poll()
    assert launch.pending
    kube.api.create(kube.path("jobs", "batch/v1"), json.loads(trap.body))
    assert launch.finish()[0].outcome == "cancelled"


@pytest.mark.parametrize("content", [None, "{token: hunter2", "[]"], ids=["absent", "torn", "odd"])
def test_a_bad_kubeconfig_is_named_and_never_quoted(kube, tmp_path, content):
    kube.kubeconfig.unlink()
    if content:
        kube.kubeconfig.write_text(content)
    with pytest.raises(Refused, match=f"executors.cluster: cannot load {kube.kubeconfig}") as error:
        Rig(kube, tmp_path).prepare([sh("true")])
    assert "hunter2" not in str(error.value)
