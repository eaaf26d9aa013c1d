"""Services and builds in pods, through a real daemon that has only contrib's RBAC."""

import subprocess

import pytest

from contrib.benchmarks.backends.two_pods import push_iperf3, run_example
from tests.support.daemon import Daemon, wait_for
from tests.support.needs import need_program


@pytest.fixture
def daemon(kube, proxy, tmp_path):
    with Daemon(tmp_path / "daemon", kube.config_toml(poll_interval=0.5)).start() as daemon:
        yield daemon
        wait_for(lambda: not kube.leftovers(), "the cluster to be clean")


@pytest.fixture
def project(daemon):
    daemon.write("project/bench.sh", "echo from the checkout\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add a benchmark"]):
        subprocess.run(["git", *words], cwd=daemon.folder / "project", check=True)
    return daemon.folder / "project"


def test_the_example_measures_iperf3_between_two_pods(registry, daemon):
    need_program("iperf3")
    rates = run_example(daemon, push_iperf3(registry))
    assert sorted(rates) == [1, 2, 4] and all(rates.values())


def test_items_do_not_run_on_the_node_of_a_service_that_is_apart(own_cluster, kube, daemon):
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        script = "true"
        services.web = {{ script = 'exec httpd -f -p "$SWEEPD_PORT"', apart = true }}
    """
    run = daemon.submit(text)
    wait_for(lambda: "`apart = true` needs a node besides" in daemon.cli("show", run).stdout)
    daemon.post(f"/runs/{run}/cancel")
    assert daemon.wait(run)["counts"]["succeeded"] == 0


def test_a_service_outlives_the_daemon_and_is_started_again_if_its_pod_is_deleted(kube, daemon):
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        exclusive = true
        script = '''
        wget -qO- "http://$SWEEPD_WEB_HOST:$SWEEPD_WEB_PORT/name"
        [ "$SWEEPD_ATTEMPT" != 0 ] || sleep 600
        '''
        services.web.script = 'hostname | tee /tmp/name; exec httpd -f -p "$SWEEPD_PORT" -h /tmp'
    """
    run = daemon.submit(text)
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"])
    first = wait_for(lambda: daemon.item_log(run))
    daemon.restart()
    [server] = kube.list("pods", labelSelector="sweepd/batch,!sweepd/item")
    assert first == f"{server['spec']['hostname']}\n".encode()

    kube.api.delete(f"{kube.path('pods')}/{server['metadata']['name']}")
    assert daemon.wait(run)["phase"] == "succeeded"
    failed, retried = daemon.items(run)[0]["attempts"]
    assert "web" in failed["reason"] and retried["outcome"] == "succeeded"
    second = daemon.item_log(run)
    assert second != first
    assert second.decode() in daemon.cli("logs", run, "--stage", "web").stdout


def test_a_build_is_made_in_a_pod_once_and_restored_at_the_same_path(kube, daemon, project):
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        source.git = "{project}"
        script = 'sh "$(cat baked)/bench.sh"; cat "$SWEEPD_BUILT/pod"'
        steps.build = 'pwd >baked; hostname >"$SWEEPD_BUILT/pod"'
        steps.on = "executor"
    """
    first, second = (daemon.item_log(daemon.run(text)["id"]) for _ in range(2))
    assert first == second and first.startswith(b"from the checkout\nsweepd")


def test_a_manifest_gets_a_service_and_the_build_of_a_checkout(kube, daemon, project):
    manifest = """
        apiVersion: batch/v1
        kind: Job
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: client
                  image: ${{ image }}
                  command:
                    - sh
                    - -c
                    - wget -qO- "$SWEEPD_WEB_HOST:$SWEEPD_WEB_PORT/bench.sh"; ls "$SWEEPD_BUILT"
    """
    daemon.write("job.yaml", manifest)
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        kubernetes.manifest = "job.yaml"
        source.git = "{project}"
        steps.build = 'cp bench.sh "$SWEEPD_BUILT"'
        services.web.script = 'exec httpd -f -p "$SWEEPD_PORT" -h "$SWEEPD_BUILT"'
    """
    assert daemon.item_log(daemon.run(text)["id"]) == b"echo from the checkout\nbench.sh\n"
    file = daemon.write("remote.toml", f'{text}steps.on = "executor"')
    assert "cannot run steps" in daemon.cli("run", file, status=None).stderr


def test_each_build_of_a_comparison_has_its_own_server_on_the_same_node(kube, proxy, daemon):
    text = f"""
        executor = "cluster"
        image = "{kube.image}"
        script = 'wget -qO- "http://$SWEEPD_WEB_HOST:$SWEEPD_WEB_PORT/size"'
        repetitions = 2
        metrics.size = {{ regex = '(\\d+)', better = "lower" }}
        services.web.script = 'echo $SWEEPD_BUILD >/tmp/size; exec httpd -f -p $SWEEPD_PORT -h /tmp'
    """
    daemon.cli("compare", daemon.write("web.toml", text), "10", "20", status=None)
    assert {(x["build"], daemon.item_log(1, x["index"])) for x in daemon.items(1)} == {
        ("10", b"10\n"),
        ("20", b"20\n"),
    }
    # With one node, only what was asked of the scheduler can show that the second had no choice.
    assert proxy.count(r'POST \S+/jobs.*"metadata.name", "operator": "In"', status=201) == 1
