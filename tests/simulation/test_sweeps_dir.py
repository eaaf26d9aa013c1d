"""Which version of each file in `sweeps_dir` counts."""

import os

import pytest

from sweepd.engine.watch.sweep_scan import STILL_SECONDS
from sweepd.engine.watch.sweeps_dir import RESCAN_SECONDS

GOOD = 'command = ["echo", "good"]\n'


@pytest.fixture
def script():
    return lambda run, task: {"log": f"{task.argv[1]}\n".encode()}


def test_a_broken_file_keeps_its_last_good_version_and_says_so(service):
    service.drop("a", GOOD)
    assert service.run_named("a")["warnings"] == []
    for broken in ('command = ["echo", "ha', "", GOOD + 'executor = "farm"'):
        service.drop("a", broken)
        [entry] = service.get("/sweeps")
        assert entry["name"] == "a" and "a.toml" in entry["error"]
    assert "no executor 'farm'" in entry["error"]
    service.restart()
    run = service.run_named("a")
    assert service.item_log(run["id"]) == b"good\n"
    assert "last good version" in run["warnings"][0]
    assert service.broken_files() == {"a.toml": True}

    service.reload('[executors.farm]\ntype = "local"')
    assert service.broken_files() == {"a.toml": False}
    assert service.run_named("a")["executor"] == "farm"


def test_a_file_that_was_never_good_gives_its_error(service):
    (service.sweeps / "link.toml").symlink_to("nowhere")
    service.drop("a", "comand = []")
    assert "did you mean 'command'" in service.refusal("/runs", {"sweep": "a"})
    assert service.broken_files() == {"a.toml": True, "link.toml": True}


def test_a_name_stays_with_the_file_that_had_it(service):
    first = service.drop("z", 'name = "shared"\n' + GOOD)
    service.get("/sweeps")
    service.drop("a", 'name = "shared"\ncommand = ["echo", "late"]')
    assert service.printed_by("shared") == b"good\n"
    assert "is taken by" in service.get("/sweeps")[0]["error"]
    first.unlink()
    assert service.printed_by("shared") == b"late\n"


def test_a_change_that_no_watch_reports_is_found_by_the_rescan(service):
    assert service.broken_files() == {}
    (service.sweeps / "a.toml").write_text(GOOD)
    assert service.broken_files() == {}
    service.world.skip(RESCAN_SECONDS)
    assert service.broken_files() == {"a.toml": False}


def test_a_file_that_is_being_saved_is_not_read_until_it_is_still(service):
    service.drop("a", GOOD)
    assert service.broken_files() == {"a.toml": False}
    os.utime(service.drop("a", "command = ["), (service.world.clock.time(),) * 2)
    assert service.broken_files() == {"a.toml": False}
    service.world.skip(STILL_SECONDS)
    assert service.broken_files() == {"a.toml": True}
