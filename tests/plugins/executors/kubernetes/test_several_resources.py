"""Manifests that hold a job and its companions, and the files that their pods get."""

import functools
import hashlib
import http.server
import re
import threading
import time
from pathlib import Path

import pytest
import yaml

from sweepd.plugin import Input
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes.pods import Pod
from sweepd_plugins.executors.kubernetes.verdicts import LINGER_SECONDS
from tests.support.daemon import Daemon, wait_for
from tests.support.kube.rig import finish_all, says


@pytest.fixture(autouse=True)
def rights(kube):
    kube.grant("rbac-manifests.yaml")


def resource(kind, name, **content):
    version = {"Job": "batch/v1", "Deployment": "apps/v1"}.get(kind, "v1")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **content}


def pod_spec(script, **container):
    main = {"name": "work", "image": "${{ image }}", "command": ["sh", "-c", script], **container}
    return {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]}


def job(script, name="client", **container):
    return resource("Job", name, spec={"template": {"spec": pod_spec(script, **container)}})


def deployment(script, name="server", **container):
    labels = {"app": "server"}
    spec = pod_spec(script, **container) | {"restartPolicy": "Always"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return resource(
        "Deployment", name, spec={"selector": {"matchLabels": labels}, "template": template}
    )


def service(name="server"):
    return resource("Service", name, spec={"selector": {"app": "server"}, "ports": [{"port": 80}]})


def start(rig, resources, *tasks, **shape):
    file = rig.folder / f"{len(list(rig.folder.glob('*.yaml')))}.yaml"
    file.write_text(yaml.safe_dump_all(resources))
    jobs = [[task] for task in tasks or [{}]]
    return rig.start(*jobs, kubernetes={"manifest": file.name}, **shape)


def measured(result):
    return log_of(result)[slice(*result.measured or [None])]


@pytest.fixture
def gate(own_cluster, tmp_path):
    """A line of `sh` for a pod, and the file on this host that it waits for."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = own_cluster.expose(server.server_port)
        yield f"until wget -qO- http://{address}/go 2>/dev/null; do sleep 1; done", tmp_path / "go"
        server.shutdown()


def test_items_take_turns_for_fixed_names_and_each_job_waits_for_its_server(rig, gate):
    wait, go = gate
    # The tests' cluster does not route a Service's address, so the server uses the node's.
    slow = wait + "; echo ${{ n }} >/tmp/n; echo serving ${{ n }}; exec httpd -f -p 8123 -h /tmp"
    server = deployment(slow, readinessProbe={"tcpSocket": {"port": 8123}, "periodSeconds": 1})
    server["spec"]["template"]["spec"]["hostNetwork"] = True
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
    client = job('echo "$SERVER_SERVICE_PORT"; wget -qO- "http://$NODE:8123/n"', env=[node])
    resources = [client, server, service()]
    launch = start(rig, resources, {"values": {"n": "1"}}, {"values": {"n": "2"}})
    launch.poll_until(lambda: says(launch, "queued", "is not ready: Unhealthy: Readiness probe"))
    assert says(launch, "queued", "its companion server-")
    assert 1 not in launch.latest
    other = start(rig, resources, {"values": {"n": "3"}})
    other.poll_until(lambda: says(other, "queued", "Service server, which an item of run 1 has"))
    other.cancel([0])
    go.touch()
    results, [cancelled] = finish_all(launch, other)
    assert cancelled.outcome == "cancelled"
    for n, result in enumerate(results, 1):
        assert (result.outcome, measured(result)) == ("succeeded", b"80\n%d\n" % n)
        assert log_of(result).endswith(b"container work]\nserving %d\n" % n)


def test_items_with_names_of_their_own_run_at_once_and_reach_only_their_own_server(kube, rig):
    resources = [
        service("server-${{ n }}"),
        deployment("exec sleep 600", "server-${{ n }}"),
        job("exec sleep 600", "client-${{ n }}"),
    ]
    launch = start(rig, resources, {"values": {"n": "1"}}, {"values": {"n": "2"}})
    launch.poll_until(lambda: says(launch, "running") and says(launch, "running", position=1))

    def endpoints(n):
        query = {"labelSelector": f"kubernetes.io/service-name=server-{n}"}
        slices = kube.list("endpointslices", "discovery.k8s.io/v1", **query)
        return [endpoint for each in slices for endpoint in each.get("endpoints") or ()]

    for n in (1, 2):
        [endpoint] = wait_for(functools.partial(endpoints, n), "the controller to list them")
        assert endpoint["targetRef"]["name"].startswith(f"server-{n}-")
    for each in (*kube.list("services"), *kube.list("deployments", "apps/v1")):
        assert each["metadata"]["ownerReferences"][0]["kind"] == "Job"

    kube.api.delete(kube.path("pods"), labelSelector="app=server", gracePeriodSeconds=0)
    assert [x.outcome for x in launch.finish()] == ["infra_failed"] * 2


def test_a_companion_that_goes_wrong_ends_its_item_and_a_strangers_resource_is_left(kube, rig):
    dying = resource("Pod", "dying", spec=pod_spec("sleep 4; echo out of disk; exit 7"))
    absent = deployment("true", "absent", image="absent:1", imagePullPolicy="Never")
    never = {"exec": {"command": ["false"]}}
    kube.create("ConfigMap", "theirs")
    launches = [
        start(rig, [dying, job("exec sleep 600")]),
        start(rig, [deployment("echo bad flag; exit 2", readinessProbe=never), job("true", "b")]),
        start(rig, [absent, job("true", "c")]),
        start(rig, [resource("ConfigMap", "theirs"), job("true", "d")]),
    ]
    [died], [crashed], [no_image], [clash] = finish_all(*launches)
    assert (died.outcome, died.reason) == ("failed", "its companion dying ended: exit code 7")
    assert b"out of disk\n" in log_of(died)
    assert crashed.outcome == "failed" and b"bad flag\n" in log_of(crashed)
    assert no_image.outcome == "rejected" and "ErrImageNeverPull" in no_image.reason
    assert clash.outcome == "rejected" and "ConfigMap theirs exists" in clash.reason
    launches[-1].release()
    assert kube.api.get(f"{kube.path('configmaps')}/theirs")


def test_a_job_that_exits_with_0_as_its_server_dies_is_no_success(own_cluster, kube, rig):
    # The server lingers, as one does that prints a traceback or dumps core.
    script = "echo hello | nc -l -p 8124; sleep 1; exit 7"
    server = resource("Pod", "server", spec=pod_spec(script) | {"hostNetwork": True})
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
    client = job('until nc "$NODE" 8124 </dev/null; do sleep 1; done', env=[node])
    launch = start(rig, [server, client])

    def has_client_ended():
        # If the server's end is reported first, the client is stopped, and may never exit with 0.
        return not launch.pending or any(Pod.read(x).exit_code == 0 for x in kube.list("pods"))

    launch.poll_until(has_client_ended)
    with own_cluster.frozen_kubelet():  # a busy node reports the server's end late
        thaw_at = time.monotonic() + LINGER_SECONDS + 3
        launch.poll_until(lambda: time.monotonic() > thaw_at or not launch.pending)
    [result] = launch.finish()
    assert (result.outcome, result.reason) == ("failed", "its companion server ended: exit code 7")


def test_servers_that_exit_with_an_error_when_they_are_stopped_fail_no_item(rig):
    script = "trap 'echo interrupted; exit 1' TERM; touch /tmp/up; sleep 600 & wait"
    # It is ready only once it has set its trap, and has all the time that it needs to run it.
    probe = {"exec": {"command": ["ls", "/tmp/up"]}, "periodSeconds": 1, "timeoutSeconds": 60}
    patient = pod_spec(script, readinessProbe=probe) | {"terminationGracePeriodSeconds": 60}
    servers = [
        resource("Pod", "a", spec=patient),
        deployment(script, "b"),
        deployment(script, "c") | {"kind": "StatefulSet"},
    ]
    [result] = start(rig, [*servers, job("true")]).finish()
    assert (result.outcome, result.reason) == ("succeeded", "")
    assert b"[sweepd: pod a, container work]\ninterrupted\n" in log_of(result)


def test_all_the_jobs_of_a_manifest_must_succeed_and_each_gives_its_own_figures(rig):
    resources = [
        job("echo a", "reader-${{ code }}"),
        job("sleep 2; echo b; exit ${{ code }}", "writer-${{ code }}"),
    ]
    good, bad = start(rig, resources, *({"values": {"code": x}} for x in "03")).finish()
    parts = {x.labels["pod"]: log_of(good)[x.start : x.end] for x in good.measured_parts}
    assert (good.outcome, parts) == ("succeeded", {"reader": b"a\n", "writer": b"b\n"})
    assert (bad.outcome, bad.exit_code) == ("failed", 3)


def test_the_manuals_manifest_runs(rig):
    manual = (Path(__file__).parents[4] / "docs/kubernetes.md").read_text()
    text = re.search(r"# clients.yaml\n(.*?)```", manual, re.DOTALL)[1]
    text = text.replace("[serve]", "[httpd, -f]").replace("[load, server]", "[echo, server]")
    (rig.folder / "clients.yaml").write_text(text)
    [result] = rig.run([{"values": {"clients": "2"}}], kubernetes={"manifest": "clients.yaml"})
    assert result.outcome == "succeeded"
    assert [part.labels["pod"] for part in result.measured_parts] == ["0", "1"]


def test_large_files_reach_a_pod_through_s3_if_the_image_has_a_shell(
    make_rig, object_store, registry
):
    rig, content = make_rig(storage=object_store), bytes(2_000_000)
    (rig.folder / "big").write_bytes(content)
    file = Input(name="big", size=len(content), digest=hashlib.sha256(content).hexdigest())
    task, count = {"inputs": [file]}, "wc -c </sweepd/work/inputs/big"
    [good], [no_shell] = finish_all(
        start(rig, [job(count)], task, has_inputs=True),
        start(rig, [job(count)], task, has_inputs=True, image=registry.push_without_shell("bare")),
    )
    assert (good.outcome, log_of(good)) == ("succeeded", b"2000000\n")
    assert no_shell.outcome == "rejected" and "one that has `sh`" in no_shell.reason


def test_a_daemon_killed_while_it_creates_them_runs_the_build_once_and_leaves_nothing(
    kube, proxy, tmp_path
):
    server = resource("Pod", "server", spec=pod_spec('"$SWEEPD_BUILT/say" server; exec sleep 600'))
    resources = [service(), server, job('"$SWEEPD_BUILT/say" client')]
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        kubernetes = {{ manifest = "all.yaml", image_pull_policy = "IfNotPresent" }}
        steps.build = 'cd "$SWEEPD_BUILT"; echo "echo built for \\$1" >say; chmod +x say'
    """
    with Daemon(tmp_path / "daemon", kube.config_toml(poll_interval=0.5)).start() as daemon:
        daemon.write("all.yaml", yaml.safe_dump_all(resources))
        calls = [
            r"POST \S+/services",
            r"POST \S+/pods",
            r'POST \S+/jobs.*"client"',
            r"DELETE \S+/serv",
        ]
        traps = [proxy.trap(call, passes=True) for call in calls]
        run = daemon.submit(text)
        for trap in traps:
            wait_for(trap.sprung.is_set, trap.pattern)
            daemon.restart()
        assert daemon.wait(run)["phase"] == "succeeded"
        assert daemon.item_log(run) == (
            b"built for client\n\n[sweepd: pod server, container work]\nbuilt for server\n"
        )
        assert [proxy.count(call, status=201) for call in calls[:3]] == [1, 1, 1]
        wait_for(lambda: not kube.leftovers(), "the cluster to be clean")

        # This time the rest is never created, since the run is cancelled.
        trap = proxy.trap(r"GET \S+/pods/server", passes=False)
        run = daemon.submit(text)
        wait_for(trap.sprung.is_set, trap.pattern)
        daemon.post(f"/runs/{run}/cancel")
        daemon.restart()
        assert daemon.wait(run)["phase"] == "cancelled"
        wait_for(lambda: not kube.leftovers(), "the cluster to be clean")
