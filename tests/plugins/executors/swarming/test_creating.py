import pytest

from sweepd.plugin import Link, TryLater
from tests.support.daemon import wait_for
from tests.support.launcher import log_of
from tests.support.swarming.driver import outcomes


def test_a_job_is_one_task_that_can_be_found_by_its_tags(farm, server):
    farm.restart(service_account="runner@example.com")
    settings = {
        "name_prefix": "nightly/",
        "priority": 40,
        "tags": ["team:storage"],
        "dimensions": {"os": ["Linux", "Debian|Ubuntu"]},
    }
    [end] = farm.run("echo hi", [{"index": 12, "attempt": 2}], settings=settings, sweep="a|b")
    [task] = server.tasks
    assert (end.outcome, end.exit_code, log_of(end)) == ("succeeded", 0, b"hi\n")
    assert (end.external_id, end.host) == (task.id, task.result["bot_id"])
    assert list(end.links) == [Link("task", f"{server.url}/task?id={task.id}")]
    assert task.request["name"] == "nightly/a|b, run 7, item 12, attempt 2"
    assert task.request["service_account"] == "runner@example.com"
    assert not task.properties["idempotent"]
    tags = ["sweepd_sweep:a_b", "sweepd_run:7", "sweepd_item:12", "sweepd_attempt:2"]
    tags += ["team:storage", "priority:40", "pool:bench", "realm:sweepd:test", "os:Linux"]
    query = {"tags": tags, "state": "QUERY_ALL", "limit": 0, "sort": "QUERY_CREATED_TS"}
    assert server.api.ListTasks(query | {"cursor": ""})["items"] == [task.result]


def test_values_escape_the_bots_expansion_and_the_servers_limits(farm):
    env = {"magic": "${ISOLATED_OUTDIR} ${SWARMING_TASK_ID}", "empty": "", "long": "x" * 5000}
    env |= {f"v{number}": "1" for number in range(100)}
    [end] = farm.run('printf "%s," "$magic" "$empty" "${#long}" "$v99"', [{"env": env}])
    assert log_of(end) == b"${ISOLATED_OUTDIR} ${SWARMING_TASK_ID},,5000,1,"


@pytest.mark.parametrize(
    "fault", ["lost reply", "lost request", "cut short", "bare 403", "bare 404", 1, 8, 10, 13]
)
def test_a_hiccup_is_ridden_out_and_starts_nothing_twice(farm, server, fault):
    farm.hold_tasks()
    server.inject("NewTask", fault)
    work = farm.submit()
    assert work.handle["task_ids"] == [task.id for task in server.tasks]
    assert server.calls["NewTask"] == 2


def test_a_new_process_adopts_the_tasks_whose_replies_were_lost(farm, server):
    work = farm.prepare(tasks=3)
    server.pick_fault = lambda method: "lost reply"
    with pytest.raises(TryLater, match="no answer from"):
        work.submit()
    server.pick_fault = lambda method: None
    farm.restart()
    assert outcomes(work.submit().finish()) == ["succeeded"] * 3
    assert len(server.tasks) == 3


def test_tasks_are_adopted_after_the_server_has_forgotten_their_uuids(farm, server):
    work = farm.prepare(tasks=2)
    farm.executor.submit(work.batch, work.handle)
    server.api.request_uuids.clear()
    work.handle["prepared_at"] -= 8 * 86400
    farm.restart()
    assert outcomes(work.submit().finish()) == ["succeeded"] * 2
    assert len(server.tasks) == 2


def test_a_refusal_is_not_retried_and_spares_the_other_jobs(farm, server):
    server.inject("NewTask", None, 9)
    ends = farm.run(tasks=3)
    assert sorted(outcomes(ends)) == ["rejected", "succeeded", "succeeded"]
    assert server.calls["NewTask"] == 3


def test_a_refused_repeat_does_not_orphan_the_first_task(farm, server):
    server.inject("NewTask", "lost reply", 7)
    assert outcomes(farm.run()) == ["succeeded"]


def test_an_unknown_pool_is_rejected_in_the_servers_words(farm):
    farm.restart(pool="nope")
    [end] = farm.run()
    assert end.outcome == "rejected"
    assert "no such pool" in end.reason


def test_a_job_too_large_for_the_server_is_rejected_unsent(farm, server):
    [end] = farm.run("#" * 800_000)
    assert (end.outcome, server.tasks) == ("rejected", [])
    assert "too large" in end.reason


def test_the_four_timeouts_reach_the_task_and_never_undercut_the_sweeps(farm, server):
    farm.hold_tasks()
    farm.submit(timeout=3600, idle_timeout=300, queue_timeout=120.5, grace=45)
    farm.submit(grace=0)
    limited, unlimited = server.tasks
    assert limited.request["task_slices"][0]["expiration_secs"] == 121
    assert 3600 + 45 < limited.properties["execution_timeout_secs"] < 5000
    assert 300 + 45 < limited.properties["io_timeout_secs"] < 1000
    assert 45 < limited.properties["grace_period_secs"] < 100
    assert unlimited.request["task_slices"][0]["expiration_secs"] == 604800
    assert unlimited.properties["execution_timeout_secs"] == 601140
    assert unlimited.properties["io_timeout_secs"] == 0
    assert unlimited.properties["grace_period_secs"] > 0


@pytest.mark.parametrize("limit", ["timeout", "idle_timeout"])
def test_limits_below_the_servers_minimum_still_hold(farm, server, limit):
    [end] = farm.run("trap '' TERM; sleep 25", **{limit: 0.5}, grace=0.2, queue_timeout=1)
    assert end.outcome == "timed_out"
    assert server.tasks[0].state == "COMPLETED"


def test_cancel_kills_what_runs_and_waits_to_see_it(farm, server, tmp_path):
    stopping, may_end = tmp_path / "stopping", tmp_path / "may-end"
    script = f"""
        trap 'touch {stopping}; until [ -e {may_end} ]; do sleep 0.05; done; exit 1' TERM
        echo ready; sleep 100 & wait
    """
    work = farm.submit(script, 2, settings={"dimensions": {"id": "bot-0"}}, grace=60)
    wait_for(lambda: work.log(0) or work.log(1))
    work.cancel()
    wait_for(stopping.exists)
    assert sorted(each.state for each in work.poll()) == ["ended", "running"]
    may_end.touch()
    assert outcomes(work.finish()) == ["cancelled"] * 2
    assert sorted(task.state for task in server.tasks) == ["CANCELED", "KILLED"]


@pytest.mark.parametrize("may_list", [True, False])
def test_cancel_finds_the_tasks_of_a_submit_that_never_returned(farm, server, may_list):
    farm.hold_tasks()
    server.api.may_list = may_list
    work = farm.prepare(tasks=2)
    farm.executor.submit(work.batch, work.handle)
    farm.restart()
    assert outcomes(work.cancel().finish()) == ["cancelled"] * 2
    assert [task.state for task in server.tasks] == ["CANCELED"] * 2


def test_cancel_catches_a_request_that_arrives_late(farm, server):
    farm.hold_tasks()
    work, dead_daemon = farm.prepare(), farm.executor
    farm.restart()
    assert work.cancel().poll() == []
    dead_daemon.submit(work.batch, work.handle)
    assert outcomes(work.finish()) == ["cancelled"]
    assert [task.state for task in server.tasks] == ["CANCELED"]


def test_cancel_before_submit_creates_nothing(farm, server):
    assert outcomes(farm.prepare(tasks=2).cancel().finish()) == ["cancelled"] * 2
    assert server.tasks == []
