"""Sweep files, through a real daemon that has only contrib's RBAC."""

import pytest

from tests.support.daemon import Daemon, wait_for
from tests.support.kube.node_tuning import NodeTuningOperator


@pytest.fixture
def daemon(kube, proxy, tmp_path):
    kube.add_secret("db", "hunter2")
    with Daemon(tmp_path / "daemon", kube.config_toml(poll_interval=0.5)).start() as daemon:
        yield daemon
        wait_for(lambda: not kube.leftovers(), "the cluster to be clean")


def sweep(image, text):
    return f'executor = "cluster"\nimage = "{image}"\n{text}'


def outcomes(daemon, run):
    return [[attempt["outcome"] for attempt in item["attempts"]] for item in daemon.items(run)]


def test_a_daemon_killed_at_every_step_runs_and_records_each_item_once(kube, proxy, daemon):
    steps = [
        (r"POST \S+/jobs.*pilot", True),
        (r"POST \S+/configmaps", True),
        (r"POST \S+/jobs.*Indexed", False),
        (r"POST \S+/jobs.*Indexed", True),
        (r"GET \S+/log", False),
        (r"DELETE \S+/jobs\?", False),
        (r"DELETE \S+/jobs\?", True),
    ]
    traps = [proxy.trap(*step) for step in steps]
    text = 'script = \'echo "n=$n $KEY"\'\nsecrets.KEY = "db"\nmatrix.n = [1, 2]'
    run = daemon.submit(sweep(kube.image, text))
    for trap in traps:
        wait_for(trap.sprung.is_set, trap.pattern)
        daemon.restart()
    assert daemon.wait(run)["phase"] == "succeeded"
    assert outcomes(daemon, run) == [["succeeded"]] * 2
    assert [daemon.item_log(run, at) for at in (0, 1)] == [b"n=1 ***\n", b"n=2 ***\n"]
    assert proxy.count(r"POST \S+/jobs", status=201) == 2  # the pilot and the batch


def test_a_rebuilt_image_is_a_cache_miss(registry, daemon):
    def run():
        record = daemon.run(sweep(image, 'command = ["cat", "/version"]\ncache = true'))
        return record["counts"]["cached"], daemon.item_log(record["id"])

    image = registry.push("latest", {"version": b"one"})
    assert [run(), run()] == [(0, b"one"), (1, b"one")]
    registry.push("latest", {"version": b"two"})
    assert run() == (0, b"two")


def test_an_evicted_item_is_retried_and_an_unplaceable_one_expires(kube, daemon):
    flaky = "script = 'echo try $SWEEPD_ATTEMPT; [ $SWEEPD_ATTEMPT = 1 ] || sleep 600'"
    evicted = daemon.submit(sweep(kube.image, flaky), "evicted")
    huge = 'command = ["true"]\nqueue_timeout = 5\nresources.cpu = 999'
    unplaceable = daemon.submit(sweep(kube.image, huge), "unplaceable")
    wait_for(lambda: daemon.get(f"/runs/{evicted}")["counts"]["running"])
    wait_for(lambda: daemon.item_log(evicted))
    kube.api.delete(kube.path("pods"), labelSelector=f"sweepd/run={evicted}")

    assert daemon.wait(evicted)["phase"] == "succeeded"
    assert outcomes(daemon, evicted) == [["infra_failed", "succeeded"]]
    assert daemon.item_log(evicted, attempt=0).startswith(b"try 0\n")
    daemon.wait(unplaceable)
    [attempt] = daemon.items(unplaceable)[0]["attempts"]
    assert attempt["outcome"] == "expired" and "Insufficient cpu" in attempt["reason"]


def test_kernel_settings_are_ranked_and_undone_after_a_crash_or_a_cancel(kube, daemon):
    with NodeTuningOperator(kube) as operator:
        text = f"""
            script = 'cat /kernel/profile; sleep "$pause"'
            vars.pause = 0
            candidates.ratio = [40, 10]
            metrics.seen = {{ regex = 'dirty_ratio=(\\d+)', better = "lower" }}
            [kubernetes]
            node_selector."kubernetes.io/hostname" = "{operator.node}"
            volumes = [{{ name = "k", configMap.name = "kernel", mountPath = "/kernel" }}]
            tuning.settings.sysctl."vm.dirty_ratio" = "${{{{ ratio }}}}"
        """
        run = daemon.submit(sweep(kube.image, text))
        wait_for(lambda: len(operator.applied) > 1)
        daemon.restart()
        assert daemon.wait(run)["phase"] == "succeeded"
        seen = {
            item["params"]["ratio"]: metric["value"]
            for item in daemon.items(run)
            for metric in item["metrics"]
            if metric["name"] == "seen"
        }
        assert seen == {40: 40, 10: 10}
        wait_for(lambda: operator.is_restored)

        run = daemon.submit(sweep(kube.image, text.replace("pause = 0", "pause = 600")))
        wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"])
        daemon.post(f"/runs/{run}/cancel")
        daemon.restart()
        assert daemon.wait(run)["phase"] == "cancelled"
        wait_for(lambda: operator.is_restored)


def test_a_manifest_needs_no_command_and_its_images_are_pinned(kube, proxy, daemon):
    manifest = """
        apiVersion: batch/v1
        kind: Job
        spec:
          completions: ${{ copies }}
          parallelism: ${{ copies }}
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: work
                  image: ${{ image }}
                  command: [sh, -c, 'echo "copies=$copies"']
    """
    daemon.write("job.yaml", manifest)
    text = 'matrix.copies = [2]\ncache = true\nkubernetes.manifest = "job.yaml"'
    record = daemon.run(sweep(kube.image, text))
    assert record["phase"] == "succeeded"
    assert daemon.item_log(record["id"]).count(b"copies=2\n") == 2
    assert proxy.count(r'POST \S+/jobs.*"work", "image": "[^"]*sha256:') == 1


def test_each_pod_of_a_manifest_has_its_own_figure_and_they_can_be_summed(kube, daemon):
    manifest = """
        apiVersion: batch/v1
        kind: Job
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: client
                  image: ${{ image }}
                  command: [sh, -c, 'echo "got $((10 + 90 * JOB_COMPLETION_INDEX)) Mbit/s"']
    """
    daemon.write("clients.yaml", manifest)
    text = """
        repetitions = 2
        kubernetes.manifest = "clients.yaml"
        metrics.rate = { regex = 'got (.+)' }
        metrics.total = { regex = 'got (.+)', pick = "sum" }
    """
    run = daemon.run(sweep(kube.image, text))["id"]
    items = daemon.items(run)
    assert len(items) == 2
    for item in items:
        node = item["attempts"][0]["host"]
        own = [metric for metric in item["metrics"] if metric["name"] != "wall_time"]
        assert node and [(m["name"], m["labels"], m.get("host"), m["value"]) for m in own] == [
            ("rate", {"pod": "0"}, node, 10e6),
            ("rate", {"pod": "1"}, node, 100e6),
            ("total", {}, None, 110e6),
        ]
    assert daemon.json("reparse", run, "sweep.toml")["changed"] == 0
