"""Only so many items get rows ahead of those that run, so a cancel does not grow with the run."""

import json
from xml.etree import ElementTree

import pytest

from sweepd.engine.runs import rounds, stage
from sweepd.engine.runs.lifecycle import IN_LINE
from sweepd.store import items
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
