import pytest

from sweepd.plugin import TryLater
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes import executor
from tests.support.kube.node_tuning import NodeTuningOperator
from tests.support.kube.rig import finish_all, poll_all_until, says, sh

KERNEL = {"name": "kernel", "configMap": {"name": "kernel"}, "mountPath": "/kernel"}


@pytest.fixture
def operator(kube, rig):
    with NodeTuningOperator(kube) as operator:
        yield operator
        operator.resume()
        rig.tidy_up()
        assert operator.is_restored


def start(rig, operator, script="cat /kernel/profile", **tuning):
    settings = {"node_selector": operator.selector, "volumes": [KERNEL], "tuning": tuning or None}
    return rig.start([sh(script)], kubernetes=settings)


def dirty_ratio(value):
    return {"sysctl": {"vm.dirty_ratio": value}}


def test_items_wait_for_the_profile_and_nodes_are_held_until_it_is_off(
    kube, rig, operator, monkeypatch
):
    operator.pause()
    launch = start(rig, operator, profile="latency", settings=dirty_ratio(40))
    launch.poll_until(lambda: says(launch, "queued", "to apply the tuning profile"))
    assert not kube.leftovers()
    operator.resume()
    [result] = launch.finish()
    assert log_of(result).endswith(b"include=latency\n[sysctl]\nvm.dirty_ratio=40\n")

    operator.pause()
    rig.restart()
    monkeypatch.setattr(executor, "_RELEASE_WAIT_SECONDS", 0)

    def waits_for_the_node():
        with pytest.raises(TryLater) as waiting:
            rig.executor.release(launch.batch, launch.prepared)
        return "back to its own profile" in str(waiting.value)

    launch.poll_until(waits_for_the_node)
    assert not operator.is_restored


def test_nobody_else_runs_on_a_tuned_node_or_tunes_it(rig, operator):
    earlier = start(rig, operator, "exec sleep 600")
    earlier.poll_until(lambda: says(earlier, "running"))
    first = start(rig, operator, settings=dirty_ratio(10))
    second = start(rig, operator, settings=dirty_ratio(20))
    plain = start(rig, operator)
    poll_all_until(
        [first, second, plain],
        lambda: (
            says(first, "queued", "to end before tuning")
            and says(second, "queued", f"is tuned for batch {first.batch.name}")
            and says(plain, "queued", "node affinity")
        ),
    )
    earlier.cancel([0])
    _, [one] = finish_all(earlier, first)
    assert log_of(one).endswith(b"=10\n")
    first.release()
    assert log_of(second.finish()[0]).endswith(b"=20\n")
    second.release()
    assert log_of(plain.finish()[0]) == b""
    assert [text[-3:] for text in operator.applied] == ["", "10\n", "", "20\n", ""]


def test_a_profile_that_does_not_apply_runs_nothing(kube, rig, operator):
    operator.pause()
    launch = start(rig, operator, profile="misspelt")
    operator.resume()
    [result] = launch.finish()
    assert result.outcome == "rejected" and "Cannot find profile" in result.reason
    assert not kube.leftovers()


def test_a_cancel_after_a_crash_in_mid_tuning_restores_the_node(rig, operator):
    operator.pause()
    launch = start(rig, operator, settings=dirty_ratio(5))
    operator.resume()
    operator.reconcile()
    assert operator.applied[-1].endswith("=5\n")
    rig.restart()
    launch.handle = launch.prepared
    launch.cancel([0])
    assert launch.finish()[0].outcome == "cancelled"


def test_the_default_profile_holds_the_node_and_applies_nothing(rig, operator):
    launch = start(rig, operator, profile="default")
    assert not operator.is_restored
    assert (launch.finish()[0].outcome, operator.applied) == ("succeeded", [""])
