"""Each way in which a pod fails to start or to finish. Cases share a test to share its wait."""

from sweepd.plugin import Pins
from sweepd.testing.executor_driver import log_of
from tests.support.daemon import wait_for
from tests.support.kube.rig import finish_all, poll_all_until, says, sh

ENDLESS = sh("echo begun; trap 'exit 0' TERM; sleep 600 & wait")
HOG = "tail /dev/zero"


def test_a_pod_that_waits_says_why_and_runs_once_it_can(kube, rig):
    too_big = rig.start([sh("true")], cpu=999)
    volume = {"name": "late", "configMap": {"name": "late"}, "mountPath": "/late"}
    unmounted = rig.start([sh("cat /late/text")], kubernetes={"volumes": [volume]})
    poll_all_until(
        [too_big, unmounted],
        lambda: (
            says(too_big, "queued", "Insufficient cpu")
            and says(unmounted, "queued", 'configmap "late" not found')
        ),
    )
    too_big.cancel([0])
    kube.create("ConfigMap", "late", data={"text": "at last"})
    [never], [late] = finish_all(too_big, unmounted)
    assert (never.outcome, late.outcome, log_of(late)) == ("cancelled", "succeeded", b"at last")


def test_a_full_quota_is_waited_out(kube, rig):
    quota = f"{kube.path('resourcequotas')}/quota"

    def allow(**hard):
        kube.api.patch(quota, {"spec": {"hard": hard}})
        wait_for(lambda: hard.items() <= kube.api.get(quota)["status"].get("hard", {}).items())

    kube.create("ResourceQuota", "quota", spec={})
    allow(**{"count/jobs.batch": "0", "pods": "0"})
    launch = rig.start([sh("true")])
    launch.poll_until(lambda: says(launch, "queued", "exceeded quota: quota, requested: count/job"))
    allow(**{"count/jobs.batch": "1"})
    launch.poll_until(lambda: says(launch, "queued", "exceeded quota: quota, requested: pods"))
    allow(pods="1")
    assert launch.finish()[0].outcome == "succeeded"


def test_what_can_never_start_is_rejected_with_all_its_batch(kube, make_rig):
    kube.add_secret("db", "unused")
    kube.api.delete(f"{kube.path('secrets')}/db")
    rig = make_rig()
    cases = {
        "ErrImageNeverPull": {"image": "absent:1", "kubernetes": {"image_pull_policy": "Never"}},
        "InvalidImageName": {"image": "Not/A:Name:"},
        'secret "db" not found': {"secrets": {"KEY": "db"}},
        'serviceaccount "nobody" not found': {"kubernetes": {"service_account": "nobody"}},
    }
    launches = [rig.start([sh("true")], [sh("true")], width=1, **case) for case in cases.values()]
    for reason, results in zip(cases, finish_all(*launches), strict=True):
        assert [x.outcome for x in results] == ["rejected"] * 2
        assert all(reason in x.reason for x in results)


def test_a_failing_pull_waits_and_then_counts_as_the_infrastructures(rig, registry, monkeypatch):
    image = registry.push("hiccup", {"hiccup": b""})
    monkeypatch.setattr(registry, "is_down", True)
    monkeypatch.setattr(rig.executor, "pin", lambda *_: Pins({}))
    launch = rig.start([sh("true")], image=image)
    launch.poll_until(lambda: says(launch, "queued", "503"))
    monkeypatch.setattr("sweepd_plugins.executors.kubernetes.pods.START_PATIENCE_SECONDS", 0)
    assert launch.finish()[0].outcome == "infra_failed"


def test_running_out_of_memory_is_named_even_if_the_item_exits_0(rig):
    launch = rig.start([sh(f"echo begun; exec {HOG}")], [sh(f"{HOG}; true")], memory=2**25)
    results = launch.finish()
    assert [x.outcome for x in results] == ["out_of_memory"] * 2
    assert all("resources.memory" in x.reason for x in results)


def test_a_pod_that_fills_its_disk_fails_and_is_not_retried_as_an_eviction(rig):
    main = {"name": "main", "resources": {"limits": {"ephemeral-storage": "1Mi"}}}
    [result] = rig.run(
        [sh("head -c 3000000 /dev/zero >/tmp/x; exec sleep 600")],
        kubernetes={"pod": {"containers": [main]}},
    )
    assert result.outcome == "failed" and "ephemeral local storage" in result.reason


def test_a_pod_that_is_taken_away_charges_only_the_running_item(kube, rig):
    launch = rig.start(*[[sh("true"), ENDLESS, sh("true")]] * 2)
    deadline = rig.start([ENDLESS], kubernetes={"pod": {"activeDeadlineSeconds": 3000}})
    launch.poll_until(lambda: launch.log(1) and launch.log(4))
    deadline.poll_until(lambda: deadline.log(0))
    evicted, deleted, overdue = (
        x.external_id for x in (launch.latest[0], launch.latest[3], deadline.latest[0])
    )
    pods = kube.path("pods")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}}
    rig.woken.clear()
    with rig.watching():
        # A pod that goes before the watch is up leaves no word of why.
        wait_for(rig.woken.is_set)
        kube.api.create(f"{pods}/{evicted}/eviction", eviction)
        kube.api.delete(f"{pods}/{deleted}")
        kube.api.patch(f"{pods}/{overdue}", {"spec": {"activeDeadlineSeconds": 2}})
        results, [timed_out] = finish_all(launch, deadline)
    assert [x.outcome or x.state for x in results] == ["succeeded", "infra_failed", "skipped"] * 2
    assert "evicted (EvictionByEvictionAPI" in results[1].reason
    assert "deleted by someone else" in results[4].reason
    assert timed_out.outcome == "timed_out"
    assert all(log_of(x).startswith(b"begun\n") for x in (results[1], results[4], timed_out))


def test_results_that_vanished_unread_are_lost_never_succeeded(kube, rig):
    collected = rig.start([sh("true")])
    deleted = rig.start([ENDLESS], [sh("true")], width=1)
    jobs = kube.path("jobs", "batch/v1")
    wait_for(lambda: kube.api.get(f"{jobs}/{collected.batch.name}")["status"].get("succeeded"))
    kube.api.delete(f"{jobs}/{deleted.batch.name}")
    kube.api.delete(kube.path("pods"), gracePeriodSeconds=0)
    wait_for(lambda: not kube.list("pods"))
    [unread], orphans = finish_all(collected, deleted)
    assert (unread.outcome, unread.reason) == (
        "lost",
        "its pod ended and was deleted before its log was read",
    )
    assert {(x.outcome, x.reason) for x in orphans} == {
        ("lost", "its Job was deleted by someone else")
    }
