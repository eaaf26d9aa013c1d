"""A fault ends its own attempt or run, with the reason, and nothing else."""

import errno
import json
import math

import pytest

from sweepd.engine.runs.execution import recorder
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.blobs import Blobs
from sweepd.plugin import TryLater
from tests.support.simulation.world import World

BYSTANDER = "matrix.n = [1, 2, 3]\nlocks = ['db']"


def assert_others_are_untouched(world, run):
    assert world.wait(run)["phase"] == "succeeded"
    assert [len(item["attempts"]) for item in world.items(run)] == [1, 1, 1]
    assert world.engine.health_problems() == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("max_rss", 1234.5),
        ("max_rss", 2**70),
        ("wall_time", math.nan),
        ("cpu_time", "1"),
        ("exit_code", "one"),
        ("outcome", "fine"),
        ("host", None),
        ("host", "\ud800"),
        ("links", ["http://a"]),
        ("log", "text"),
        ("measured", (1,)),
        ("pins", {"a": object()}),
    ],
)
def test_a_bad_observation_ends_its_attempt_alone(tmp_path, field, value):
    def script(run, task):
        return {field: value} if (run, task.index) == (1, 1) else {}

    with World(tmp_path, script) as world:
        bad, other = world.submit("matrix.n = [1, 2, 3]"), world.submit(BYSTANDER)
        assert f"malformed: its executor reported {field}=" in world.wait(bad)["reason"]
        assert [item["phase"] for item in world.items(bad)] == ["succeeded", "failed", "succeeded"]
        assert_others_are_untouched(world, other)


@pytest.mark.parametrize(
    ("table", "change", "reason"),
    [
        ("definitions", "json = json_set(json, '$.options.novel', 1) WHERE run = 1", "novel"),
        ("definitions", "json = '{' WHERE run = 1", "JSONDecodeError"),
        ("runs", 'progress = \'{"round": "x"}\' WHERE id = 1', "cannot carry on"),
        ("items", "params = '{' WHERE run = 1 AND idx = 1", "cannot carry on"),
    ],
)
def test_unreadable_state_ends_its_run_alone(world, table, change, reason):
    bad = world.submit(BYSTANDER)
    world.run_until(lambda: world.executions(bad))
    other = world.submit(BYSTANDER)
    world.write(f"UPDATE {table} SET {change}")
    record = world.wait(bad, seconds=60)
    assert record["phase"] == "failed" and reason in record["reason"]
    assert record["counts"]["queued"] == record["counts"]["running"] == 0
    assert_others_are_untouched(world, other)
    world.settle()
    assert not world.backend.batches


@pytest.mark.parametrize(("times", "phase"), [(1, "succeeded"), (math.inf, "failed")])
def test_a_bug_while_recording_undoes_only_that_run(world, monkeypatch, times, phase):
    real, faults = recorder.cache.put, []

    def put(db, entries):
        if entries and len(faults) < times:
            faults.append(1)
            raise KeyError("a bug")
        real(db, entries)

    monkeypatch.setattr(recorder.cache, "put", put)
    bad, other = world.submit("cache = true\nmatrix.n = [1, 2]"), world.submit(BYSTANDER)
    record = world.wait(bad, seconds=60)
    assert (record["phase"], "a bug" in record["reason"]) == (phase, phase == "failed")
    assert_others_are_untouched(world, other)
    world.settle()
    assert set(world.backend.starts().values()) == {1} and not world.backend.batches


def test_a_duty_that_keeps_failing_is_unhealthy_and_stops_no_run(world, monkeypatch):
    monkeypatch.setattr(Uploads, "advance", lambda self: 1 / 0)
    assert world.wait(world.submit(BYSTANDER))["phase"] == "succeeded"
    assert "uploads keeps failing: ZeroDivisionError" in world.engine.health_problems()[0]


def break_calls(world, error, names=("submit", "poll", "cancel", "release")):
    def intercept(name, call):
        if name in names:
            raise error
        return call()

    world.backend.intercept = intercept


def repair_calls(world):
    world.backend.intercept = lambda name, call: call()


def test_an_outage_is_waited_out_but_an_executors_bug_is_not(world):
    run = world.submit("locks = ['db']")
    break_calls(world, TryLater("no route"), ["poll"])
    world.run_for(3000)
    assert world.run(run)["reason"] == "trying again: no route"
    break_calls(world, KeyError("status"), ["poll"])
    assert "its executor keeps failing: KeyError" in world.wait(run, seconds=400)["reason"]
    repair_calls(world)
    assert_others_are_untouched(world, world.submit(BYSTANDER))
    world.settle()
    assert not world.backend.batches


def test_files_that_cannot_be_kept_are_waited_for_a_while(world, monkeypatch):
    def keep(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Blobs, "keep", keep)
        hopeless = world.submit("retry.infra_failed = 0")
        assert "No space left" in world.wait(hopeless, seconds=100)["reason"]
        patient = world.submit("")
        world.run_for(20)
        assert "cannot be stored" in world.run(patient)["reason"]
    assert world.wait(patient)["phase"] == "succeeded"
    assert len(world.executions(patient)) == 1


@pytest.mark.parametrize("executor_is", ["unreachable", "out of the config"])
def test_abandon_ends_a_run_frees_its_locks_and_names_what_is_left(tmp_path, executor_is):
    with World(tmp_path, lambda run, task: {"seconds": 1e6 if run == 1 else 1}) as world:
        run = world.submit(f"executor = 'remote'\n{BYSTANDER}")
        world.run_until(lambda: world.run(run)["counts"]["running"])
        [name] = world.backend.batches
        remote = world.settings.executors["remote"]
        if executor_is == "unreachable":
            break_calls(world, TryLater("no route"), ["cancel"])
        else:
            del world.settings.executors["remote"]
            world.restart()
        other = world.submit(BYSTANDER)
        world.cancel(run)
        world.run_for(100)
        assert world.run(run)["phase"] == "running" and not world.executions(other)
        world.cancel(run, abandon=True)
        record = world.wait(run, seconds=1)
        assert (record["phase"], record["counts"]["cancelled"]) == ("cancelled", 3)
        assert name in record["warnings"][0]
        assert world.items(run)[0]["attempts"][0]["outcome"] == "cancelled"
        assert_others_are_untouched(world, other)
        repair_calls(world)
        world.settings.executors["remote"] = remote
        world.restart()
        world.settle()
        assert not world.backend.batches


@pytest.mark.parametrize(("force", "teardowns"), [(False, 1), (True, 0)])
def test_an_abandoned_run_is_torn_down_unless_forced(tmp_path, force, teardowns):
    with World(tmp_path, lambda run, task: {"seconds": 1 if task.index < 0 else 1e6}) as world:
        run = world.submit("executor = 'remote'\nsteps.teardown = 'x'")
        world.run_until(lambda: world.executions(run))
        world.cancel(run, abandon=True, force=force)
        assert world.wait(run, seconds=5)["phase"] == "cancelled"
        assert len(world.executions(run, steps=True)) == 1 + teardowns
        assert json.loads(world.db.value("SELECT counts FROM runs"))["running"] == 0
