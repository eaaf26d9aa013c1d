import pytest

from sweepd.plugin import TryLater
from tests.support.daemon import wait_for
from tests.support.launcher import log_of
from tests.support.swarming import wire
from tests.support.swarming.driver import outcomes

ENDINGS = {
    "EXPIRED": "expired",
    "NO_RESOURCE": "expired",
    "TIMED_OUT": "timed_out",
    "BOT_DIED": "infra_failed",
    "CANCELED": "cancelled",
    "KILLED": "cancelled",
    "CLIENT_ERROR": "rejected",
    "INVALID": "malformed",
    "HIBERNATING": "malformed",
    # With no word from the launcher, a clean exit is not a success.
    "COMPLETED": "lost",
}


def test_the_table_above_holds_every_state_of_the_protocol():
    assert set(wire.SCHEMA["enums"]["swarming.v2.TaskState"]) - set(ENDINGS) == {
        "PENDING",
        "RUNNING",
    }


@pytest.mark.parametrize(
    ("state", "fields", "outcome"),
    [
        *((state, {}, outcome) for state, outcome in ENDINGS.items()),
        ("CLIENT_ERROR", {"internal_failure": True, "exit_code": -1}, "rejected"),
        ("KILLED", {"failure": True, "exit_code": -15}, "cancelled"),
        ("COMPLETED", {"internal_failure": True}, "infra_failed"),
        ("COMPLETED", {"failure": True, "exit_code": 1}, "infra_failed"),
        ("COMPLETED", {"exit_code": "many"}, "malformed"),
    ],
)
def test_each_state_has_its_outcome(farm, server, state, fields, outcome):
    farm.hold_tasks()
    work = farm.submit()
    assert [each.state for each in work.poll()] == ["queued"]
    server.scheduler.end(server.tasks[0], state, **fields)
    [end] = work.finish()
    assert (end.outcome, end.exit_code, end.wall_time) == (outcome, None, None)
    assert end.reason


def test_an_items_own_exit_code_is_kept(farm):
    ends = farm.run('exit "$((n * 75))"', 2)
    assert [(end.outcome, end.exit_code) for end in ends] == [("succeeded", 0), ("failed", 75)]


def test_dimensions_that_no_bot_has_end_at_once_unless_the_sweep_would_wait(farm, server):
    settings = {"dimensions": {"gpu": "large"}}
    patient = farm.submit(settings=settings | {"wait_for_capacity": True})
    [end] = farm.run(settings=settings)
    assert end.outcome == "expired"
    assert "NO_RESOURCE" in end.reason
    server.scheduler.add_bot("late", gpu=["large"])
    assert outcomes(patient.finish()) == ["succeeded"]


def test_the_servers_own_timeout_is_named_as_one(farm, server):
    work = farm.submit("echo begun; sleep 100", timeout=60)
    wait_for(work.log)
    server.scheduler.second = 0
    [end] = work.finish()
    assert (end.outcome, server.tasks[0].state) == ("timed_out", "TIMED_OUT")
    assert log_of(end).startswith(b"begun\n")


def test_when_a_bot_dies_finished_items_stand_and_the_rest_go_free(farm, server):
    work = farm.submit('echo "item $n"; [ "$n" = 0 ] || sleep 100', 3, items_per_job=3)
    wait_for(lambda: work.log(1))
    assert {each.position: each.state for each in work.poll()} == {0: "ended", 1: "running"}
    server.tasks[0].dies_when = lambda task: True
    ends = work.finish()
    assert outcomes(ends) == ["succeeded", "infra_failed", "skipped"]
    assert log_of(ends[1]).startswith(b"item 1\n")
    assert ends[1].log_incomplete


def test_a_bot_with_no_shell_says_so(farm, server):
    server.scheduler.bot_path = "/nonexistent"
    [end] = farm.run()
    assert end.outcome == "infra_failed"
    assert b"executable does not exist" in log_of(end)


def test_a_task_that_the_server_forgot_is_lost_but_not_at_first_sight(farm, server):
    farm.hold_tasks()
    work = farm.submit()
    server.scheduler.forget(server.tasks[0])
    assert work.poll() == []
    assert outcomes(work.finish()) == ["lost"]


@pytest.mark.parametrize("fault", ["bare 404", "login page", 5, 7, 14])
def test_a_failed_poll_says_nothing_about_a_task(farm, server, fault):
    work = farm.submit()
    server.pick_fault = lambda method: fault
    with pytest.raises(TryLater):
        work.poll()
    server.pick_fault = lambda method: None
    assert outcomes(work.finish()) == ["succeeded"]


@pytest.mark.parametrize("code", [7, 13])
def test_a_task_that_cannot_be_read_is_not_lost_and_holds_up_no_other(farm, server, code):
    work = farm.submit(tasks=2)
    server.api.entry_errors[work.handle["task_ids"][0]] = code
    wait_for(lambda: work.poll() and work.pending == {0})
    for _ in range(5):
        with pytest.raises(TryLater, match=f"code {code}"):
            work.poll()
    server.api.entry_errors.clear()
    assert outcomes(work.finish()) == ["succeeded"] * 2


def test_a_hole_in_stdout_is_never_passed_off_as_the_whole_log(farm, server):
    work = farm.submit("seq 5000")
    wait_for(lambda: server.tasks[0].state == "COMPLETED")
    server.tasks[0].stdout[3000:4000] = bytes(1000)
    [end] = work.finish()
    assert end.log_incomplete


def test_a_hole_that_fills_while_the_task_runs_leaves_no_mark(farm, server, tmp_path):
    work = farm.submit(f"seq 5000; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    stdout = server.tasks[0].stdout
    wait_for(lambda: len(stdout) > 31000)
    late, stdout[3000:4000] = stdout[3000:4000], bytes(1000)
    work.log()
    stdout[3000:4000] = late
    (tmp_path / "go").touch()
    [end] = work.finish()
    assert log_of(end).split() == [b"%d" % number for number in range(1, 5001)]
    assert not end.log_incomplete
