"""Only so many items get rows ahead of those that run, so a cancel does not grow with the run."""

import json
from importlib import resources
from xml.etree import ElementTree

import pytest

from sweepd.engine.runs import rounds, stage
from sweepd.engine.runs.lifecycle import IN_LINE
from sweepd.engine.submit import admit, retries
from sweepd.store import items
from sweepd.store.upkeep import old_runs
from tests.support.simulation.world import most_at_once

AHEAD, CHUNK = 20, 5


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(stage, "MAX_ROWS_AHEAD", AHEAD)
    monkeypatch.setattr(rounds, "CHUNK_ITEMS", CHUNK)


@pytest.mark.parametrize("how", [{}, {"force": True, "abandon": True}])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_cancel_counts_the_items_that_have_no_rows(world, how, restarts):
    run = world.submit("matrix.n.range = [1, 9000000]")
    world.run_for(5)
    if restarts:
        world.restart()
    world.cancel(run, **how)
    counts = world.wait(run)["counts"]
    assert counts["succeeded"] + counts["cancelled"] == counts["total"] == 9_000_000
    listed = world.items(run)
    assert AHEAD <= len(listed) <= counts["succeeded"] + AHEAD + CHUNK
    assert {item["phase"] for item in listed} == {"succeeded", "cancelled"}


def test_a_cancel_lists_the_rest_if_they_are_few(world):
    run = world.submit(f"matrix.n.range = [1, {2 * AHEAD}]")
    world.run_for(0.5)
    assert len(world.items(run)) < 2 * AHEAD
    world.cancel(run)
    world.wait(run)
    assert [item["phase"] for item in world.items(run)] == ["cancelled"] * 2 * AHEAD


def test_outputs_keep_their_places_among_items_that_have_no_rows(world):
    run = world.submit("candidates.n.range = [1, 200]")
    world.run_for(5)
    world.cancel(run)
    world.wait(run)
    world.write("UPDATE items SET output = idx WHERE state = 'succeeded'")
    outputs = json.loads(b"".join(items.outputs_json(world.db, run, range(200))))
    given = {index: value for index, value in enumerate(outputs) if value is not None}
    assert given and list(given) == list(given.values())
    assert len(outputs) == 200


def test_a_run_whose_items_have_no_rows_does_not_look_green_or_under_way(service):
    world = service.world
    world.backend.script = lambda run, task: {"outcome": "failed"}
    run = world.submit("matrix.n.range = [1, 200]\nsteps.setup = 'setup'")
    assert world.wait(run)["counts"]["cancelled"] == 200 and not world.items(run)
    report = ElementTree.fromstring(service.http.get(f"/runs/{run}/junit").text)
    assert report.get("errors") == "1"
    assert report.find(".//error").get("message") == "200 of the items did not begin"
    page = service.http.get(f"http://localhost/runs/{run}/items/199").text
    assert "The run ended before it began" in page and "data-live" not in page
    assert "has not begun" in service.http.get(f"/runs/{run}/items/199/log").json()["error"]
    assert "has no item" in service.http.get(f"/runs/{run}/items/200/log").json()["error"]


def test_results_count_the_items_without_rows_among_those_left_out(service):
    run = service.world.submit("matrix.n.range = [1, 200]")
    assert service.get(f"/runs/{run}/results", limit=3)["omitted_items"] == 197


def test_every_item_runs_once_also_in_a_later_stage(world):
    axis = "matrix.n.range = [1, 60]"
    record = world.wait(world.submit(f"needs = ['a']\n{axis}\n[stages.a]\nscript = 'a'\n{axis}"))
    assert record["counts"]["succeeded"] == len(world.executions()) == 120


@pytest.mark.parametrize("restarts", [False, True])
def test_backfills_go_in_turn_and_one_in_line_can_be_cancelled(world, restarts):
    runs = [world.submit("", backfill=True, build=f"b{number}") for number in range(4)]
    world.run_for(0.5)
    assert world.run(runs[3])["custom_info"]["status"] == IN_LINE
    if restarts:
        world.restart()
    world.cancel(runs[2])
    assert world.wait(runs[2])["phase"] == "cancelled"
    assert world.run(runs[1])["phase"] == "queued"
    assert world.wait(runs[3])["phase"] == "succeeded"
    assert [each.run for each in world.executions()] == [runs[0], runs[1], runs[3]]
    assert most_at_once(world.executions()) == 1


def retry(world, run):
    definition = retries.as_it_was(world.engine.services, run, {})
    return world.call(lambda engine: admit.admit(engine, definition, "test", f"retry of {run}"))


@pytest.mark.parametrize("stages", ["", "[stages.other]\ncommand = ['other']"])
@pytest.mark.parametrize("seconds", [0, 2.5])
def test_a_retry_keeps_the_successes_that_a_cancelled_retry_had_not_reached(world, stages, seconds):
    world.backend.script = lambda run, task: (
        {"outcome": "failed"} if run == 1 and task.index < 30 else {}
    )
    world.wait(first := world.submit(f"matrix.n.range = [1, 80]\n{stages}"))
    second = retry(world, first)
    world.run_for(seconds)
    world.cancel(second)
    world.wait(second)
    assert world.wait(retry(world, second))["phase"] == "succeeded"
    again = [each.task.index for each in world.executions() if each.run != first]
    assert set(again) == set(range(30))


def test_a_retry_does_not_go_back_to_a_success_that_a_later_try_has_replaced(world):
    world.write_file("data", "old")
    world.wait(first := world.submit("inputs = ['data']\nmatrix.n = [1, 2, 3]\nparallelism = 1"))
    world.write_file("data", "newer")
    world.backend.script = lambda run, task: {"outcome": "failed"} if run == 2 else {}
    second = retry(world, first)
    world.run_until(lambda: world.run(second)["counts"]["failed"])
    world.cancel(second)
    world.wait(second)
    (world.folder / "data").unlink()
    world.wait(third := retry(world, second))
    assert world.items(third)[0]["phase"] == "failed"


def test_fail_fast_stops_a_large_stage_whose_axis_is_read_late(world):
    world.write_file("values", "\n".join(map(str, range(200))))
    world.backend.script = lambda run, task: {"outcome": "failed"} if task.index == 0 else {}
    sweep = "fail_fast = true\nsteps.build = 'b'\nmatrix.n = {lines = 'values', after = 'build'}"
    record = world.wait(world.submit(sweep))
    assert "fail_fast" in record["reason"]
    assert len(world.executions()) < 5


@pytest.mark.parametrize("is_migrated", [False, True])
def test_retention_keeps_a_run_for_a_retry_that_has_taken_nothing_from_it(world, is_migrated):
    world.backend.script = lambda run, task: {"outcome": "failed"}
    world.wait(first := world.submit(""))
    world.wait(second := retry(world, first))
    world.skip(60)  # for the runs to be reported
    if is_migrated:
        world.write("DELETE FROM loans")
        migration = resources.files("sweepd.store") / "migrations/039_retry_loans.sql"
        world.write(migration.read_text())
    assert not old_runs.droppable_group(world.db, first, {first})
    assert old_runs.droppable_group(world.db, first, {first, second})
