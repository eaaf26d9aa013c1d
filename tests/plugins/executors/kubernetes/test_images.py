"""Pinning tags, and images that have no shell."""

from sweepd.plugin import Pins
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes import pilot, podspec
from tests.support.kube.rig import finish_all, says, sh

AWKWARD = 'it\'s $5 $(HOME) $$ "µ"\n\\'


def test_a_moved_tag_changes_the_pin_and_not_a_run_that_has_one(rig, registry):
    image = registry.push("stable", {"version": b"old"})
    launch = rig.prepare([sh("cat /version")], image=image)
    assert "@sha256:" in launch.batch.pins["images"][image]
    registry.push("stable", {"version": b"new"})
    pins = rig.pin(image=image)
    assert not pins.unpinned and pins.values != launch.batch.pins
    launch.submit()
    assert log_of(launch.finish()[0]) == b"old"


def test_a_nodes_own_copy_is_trusted_only_if_no_registry_gave_it(kube, rig, registry, monkeypatch):
    image = registry.push("stable", {"version": b"old"})
    pulled = rig.pin(image=image)
    monkeypatch.setattr(registry, "is_down", True)
    pins = rig.pin(image=image)
    assert pins.values == pulled.values and "may be out of date" in pins.unpinned
    assert rig.pin(image=image, kubernetes={"image_pull_policy": "IfNotPresent"}) == pulled
    assert not rig.pin(image=kube.image).unpinned


def test_an_image_beside_the_items_own_is_pinned_too(kube, rig, registry):
    image, helper = registry.push("main", {}), registry.push("helper", {"version": b"old"})
    share = {"name": "sweepd-work", "mountPath": "/shared"}
    first = {"name": "first", "image": helper, "command": ["cp", "/version", "/shared"]}
    settings = {"pod": {"initContainers": [first | {"volumeMounts": [share]}]}}
    launch = rig.prepare([sh(f"cat {podspec.WORK}/version")], image=image, kubernetes=settings)
    registry.push("helper", {"version": b"new"})
    assert rig.pin(image=image, kubernetes=settings).values != launch.batch.pins
    launch.submit()
    assert log_of(launch.finish()[0]) == b"old"


def test_an_image_that_cannot_be_looked_at_is_unpinned_with_the_reason(rig, registry, monkeypatch):
    monkeypatch.setattr(pilot, "UNPLACED_SECONDS", 0)
    assert "not found" in rig.pin(image=registry.name("absent")).unpinned
    nowhere = {"node_selector": {"disk": "abacus"}}
    assert "node affinity/selector" in rig.pin(kubernetes=nowhere).unpinned


def test_an_image_without_a_shell_runs_the_command_directly(kube, make_rig, registry):
    kube.add_secret("db", "hunter2")
    kube.allow("", "secrets", "get")
    rig, image = make_rig(), registry.push_without_shell("bare")
    launch = rig.start(
        [{"argv": ["echo", "-n", AWKWARD]}, {"argv": ["false"]}],
        [{"argv": ["env"], "env": {"value": AWKWARD}}],
        [{"argv": ["no-such-program"]}],
        [{"argv": ["sleep", "600"]}],
        image=image,
        secrets={"KEY": "db"},
    )
    assert len(kube.list("jobs", "batch/v1", labelSelector="sweepd/batch")) == launch.batch.width
    launch.poll_until(lambda: launch.pending == {4} and says(launch, "running", position=4))
    rig.restart()
    launch.cancel([3])
    echo, false, env, missing, endless = launch.finish()
    assert (echo.outcome, log_of(echo), echo.log_incomplete) == (
        "succeeded",
        AWKWARD.encode(),
        False,
    )
    assert echo.wall_time is not None
    assert (false.outcome, false.exit_code) == ("failed", 1)
    assert f"\nvalue={AWKWARD}\n".encode() in log_of(env) and b"\nKEY=***\n" in log_of(env)
    assert missing.outcome == "failed" and "no-such-program" in missing.reason
    assert endless.outcome == "cancelled"

    rig.executor.pin = lambda *_: Pins(launch.batch.pins)
    sleep = [{"argv": ["sleep", "600"]}]
    [slow], [silent], [script] = finish_all(
        rig.start(sleep, image=image, timeout=1.0),
        rig.start(sleep, image=image, idle_timeout=1.0),
        rig.start([{}], image=image, script="true"),
    )
    assert (slow.outcome, slow.reason) == ("timed_out", "it ran past the timeout of 1s")
    assert (silent.outcome, silent.reason) == ("timed_out", "it printed nothing for 1s")
    assert script.outcome == "rejected" and "has no `sh`" in script.reason


def test_a_run_that_builds_in_a_pod_keeps_to_one_architecture(kube, rig):
    pins = rig.pin(has_remote_steps=True)
    rig.executor.pin = lambda *_: pins
    [result] = rig.run([sh("true")], has_remote_steps=True)
    [pod] = kube.list("pods", labelSelector="sweepd/batch")
    assert result.outcome == "succeeded"
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/arch": pins.values["architecture"]}
