import json
import threading

import pytest

from tests.support.launcher import log_of
from tests.support.swarming.driver import outcomes

TOOL = "tools/bench/linux-amd64"


def publish(server, says, *versions, name=TOOL):
    return server.scheduler.cipd.publish(name, {"bench": f"#!/bin/sh\necho {says}\n"}, *versions)


def with_tool(version="latest", **more):
    package = {"name": "tools/bench/${platform}", "version": version, "path": "bin"}
    return {"cipd_packages": [package], **more}


def test_a_moved_ref_does_not_reach_an_item_that_is_pinned(farm, server):
    publish(server, "old", "latest")
    publish(server, "pool", "latest", name="pool/helper")
    helper = {"package_name": "pool/helper", "version": "latest", "path": "pool"}
    server.scheduler.template_packages = [helper]
    [first] = farm.run("bin/bench; exit 1", settings=with_tool())
    publish(server, "new", "latest")
    ends = farm.run("bin/bench", [{"pins": first.pins}, {}], settings=with_tool())
    assert [log_of(end) for end in (first, *ends)] == [b"old\n", b"old\n", b"new\n"]
    assert ends[0].pins == first.pins


def test_an_earlier_runs_pin_gives_way_to_a_version_that_the_sweep_has_changed(farm, server):
    publish(server, "one", "version:1")
    publish(server, "two", "version:2")
    [first] = farm.run(settings=with_tool("version:1"))
    [second] = farm.run("bin/bench", [{"pins": first.pins}], settings=with_tool("version:2"))
    assert log_of(second) == b"two\n"


def test_packages_at_one_path_keep_their_own_pins(farm, server):
    wanted = {"tools/${os}": "tools/linux", "tools/exact": "tools/exact"}
    instances = {
        name: server.scheduler.cipd.publish(name, {name: ""}, "latest") for name in wanted.values()
    }
    settings = {"cipd_packages": [{"name": name, "version": "latest"} for name in wanted]}
    [first] = farm.run(settings=settings)
    farm.run(tasks=[{"pins": first.pins}], settings=settings)
    sent = server.tasks[1].properties["cipd_input"]["packages"]
    assert {each["package_name"]: each["version"] for each in sent} == instances


def test_a_snapshot_binds_to_bots_that_are_alike_in_every_value(farm, server):
    # Sorted as text, the least specific value comes last.
    server.scheduler.add_bot("first", kind=["x"], cpu=["Zen4", "x86"])
    settings = {"dimensions": {"kind": "x"}, "snapshot_dimensions": ["cpu", "gpu"]}
    [first] = farm.run(settings=settings)
    server.scheduler.add_bot("unlike", kind=["x"], cpu=["Skylake", "x86"])
    ends = farm.run(tasks=[{"pins": first.pins}] * 3, settings=settings)
    assert {end.host for end in ends} == {"first"}
    assert server.tasks[1].tagged("cpu") == ["Zen4", "x86"]

    settings["dimensions"] = {"id": "unlike"}
    [moved] = farm.run(tasks=[{"pins": first.pins}], settings=settings)
    assert (moved.outcome, moved.host) == ("succeeded", "unlike")


@pytest.mark.parametrize(
    ("settings", "pinned"),
    [
        ({"snapshot_dimensions": ["os"]}, True),
        ({"snapshot_dimensions": ["id"]}, False),
        (with_tool(), False),
    ],
)
def test_a_dead_bot_gives_only_pins_that_are_whole_and_usable(farm, server, settings, pinned):
    publish(server, "", "latest")
    server.scheduler.on_new_task = lambda task: setattr(task, "dies_when", lambda task: True)
    [end] = farm.run("sleep 100", settings=settings)
    assert (end.outcome, end.pins is not None) == ("infra_failed", pinned)


def test_a_missing_package_is_named(farm):
    [end] = farm.run(settings=with_tool("version:9"))
    assert (end.outcome, end.pins) == ("rejected", None)
    assert "tools/bench/${platform} version:9" in end.reason


@pytest.mark.parametrize(
    ("version", "movable"),
    [("latest", True), ("version:1", False), ("f" * 40, False), ("aZ" * 21 + "-C", False)],
)
def test_only_a_ref_keeps_results_out_of_the_cache(farm, version, movable):
    shape = farm.shape(with_tool(version))
    limits = farm.executor.check(shape)
    assert (limits.learns_pins, limits.max_tasks_per_job) == (True, 1)
    assert bool(limits.pin_key) == movable
    assert bool(farm.executor.pin(shape, "p", threading.Event()).unpinned) == movable


def test_a_named_cache_outlives_items_and_tasks(farm):
    settings = {"caches": {"git": "cache/git"}, "dimensions": {"id": "bot-0"}}
    script = "echo x >> cache/git/seen; touch litter; wc -l < cache/git/seen"
    ends = farm.run(f"[ ! -e litter ]; {script}", 4, settings=settings, items_per_job=2)
    assert sorted(int(log_of(end)) for end in ends) == [1, 2, 3, 4]


def test_with_previous_an_item_gets_its_last_result_and_a_description(farm, server):
    task = {"index": 5, "attempt": 1, "previous": {"output": 3}, "values": {"level": "it's 9"}}
    work = farm.submit('cat "$SWEEPD_PREVIOUS"; echo; cat "$SWEEPD_DESCRIPTION"', [task])
    ends = work.finish()
    assert outcomes(ends) == ["succeeded"]
    previous, description = map(json.loads, log_of(ends[0]).splitlines())
    assert previous == {"output": 3}
    assert description == {
        "sweep": "demo",
        "run": 7,
        "item": 5,
        "attempt": 1,
        "values": {"level": "it's 9"},
        "pins": {},
    }
    assert server.tasks[0].properties["cas_input_root"] is None


def test_a_pin_that_no_bot_matches_any_more_is_named_with_the_way_out(farm, server):
    settings = {"snapshot_dimensions": ["os"]}
    [first] = farm.run(settings=settings)
    for bot in server.scheduler.bots:
        bot.dimensions["os"] = ["Linux", "Debian", "Debian-13"]
    [stuck] = farm.run(tasks=[{"pins": first.pins}], settings=settings)
    assert stuck.outcome == "expired" and 'os = ["Debian", "Debian-12", "Linux"]' in stuck.reason
    settings["dimensions"] = {"os": "Debian-13"}
    [moved] = farm.run(tasks=[{"pins": first.pins}], settings=settings)
    assert (moved.outcome, "Debian-13" in moved.pins["dimensions"]["os"]) == ("succeeded", True)


def test_no_task_goes_to_a_windows_bot_unasked(farm, server):
    server.scheduler.add_bot("windows", os=["Windows", "Windows-11"], ssd=["1"])
    [end] = farm.run(settings={"dimensions": {"ssd": 1}})
    assert (end.outcome, 'os = "Linux|Mac"' in end.reason) == ("expired", True)
    server.scheduler.add_bot("mac", os=["Mac"], ssd=["1"])
    assert {end.host for end in farm.run(tasks=3, settings={"dimensions": {"ssd": 1}})} == {"mac"}
