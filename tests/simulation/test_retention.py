"""What retention deletes, and what it spares."""

import itertools
import logging

import pytest

from sweepd.engine.upkeep.retention import INTERVAL_SECONDS
from sweepd.store.upkeep import old_runs
from tests.support.retention import drop_runs, gc, has_files

# Item 0 has a large log, and item 1 a small one.
SWEEP = """
    command = ["seq", "${{{{ n }}}}"]
    outputs = ["n"]
    cache = {cache}
    matrix.n = [10000, 3]
    metrics.lines = {{ regex = 'lines=(\\d+)', better = "lower" }}
"""
CACHED, FRESH = SWEEP.format(cache="true"), SWEEP.format(cache="false")
BUILT = "command = ['seq', '1']\nsteps.build = 'compile'"
EVERYTHING = {"max_age": 0, "keep_runs": 0}


@pytest.fixture
def script(tmp_path_factory):
    """An item counts up to its argument, and leaves an output. That of `n = 2` is slow."""
    outputs, numbers = tmp_path_factory.mktemp("outputs"), itertools.count()

    def run_command(run, task):
        if not task.argv:
            return {"log": b"compiling\n"}
        count, folder = int(task.argv[1]), outputs / str(next(numbers))
        folder.mkdir()
        (folder / "n").write_text(f"{count}\n")
        log = "".join(f"{line + 1}\n" for line in range(count)) + f"lines={count}\n"
        seconds = 30 if task.env.get("n") == "2" else 0.01
        return {"log": log.encode(), "outputs": folder, "seconds": seconds}

    return run_command


def test_a_retry_runs_again_what_retention_took(service):
    run = service.run(FRESH)["id"]
    gc(service, EVERYTHING)
    assert has_files(service, service.wait(service.post(f"/runs/{run}/retry")["id"])["id"])


def test_limits_take_the_oldest_and_spare_each_sweeps_newest(service):
    runs = [service.run(FRESH, name)["id"] for name in ("rare", "often", "often", "often")]
    assert gc(service, {"max_age": "1h", "keep_runs": 0})["runs"] == 0
    deleted = gc(service, {"max_size": "160kB", "keep_runs": 1})
    assert [has_files(service, run) for run in runs] == [True, False, True, True]
    assert (deleted["spared_runs"], deleted["kept_bytes"]) == (1, 3 * deleted["bytes"])


def test_files_last_as_long_as_a_run_that_borrowed_them(service):
    lender, borrower = service.run(CACHED), service.run(CACHED)
    assert borrower["counts"]["cached"] == 2
    gc(service, {"max_age": 0, "keep_runs": 1})
    assert has_files(service, borrower["id"])
    service.run(FRESH)
    gc(service, {"max_age": 0, "keep_runs": 1})
    assert not has_files(service, lender["id"])


def test_a_run_under_way_keeps_what_it_made_and_what_it_borrowed(service):
    text = """
        command = ["seq", "10000"]
        cache = true
        matrix.n = {}
    """
    service.run(text.format([0]))
    run = service.submit(text.format([0, 1, 2]))
    service.world.run_until(lambda: service.world.run(run)["counts"]["succeeded"] == 2)
    assert gc(service, EVERYTHING)["runs"] == 0
    assert has_files(service, run)


def test_the_configs_limits_apply_by_themselves_and_give_space_back(service, caplog):
    caplog.set_level(logging.INFO, "sweepd")
    text = 'command = ["seq", "3000"]\nmatrix.n = { range = [1, 100] }'
    run = service.run(text)["id"]

    def pages():
        return service.query("PRAGMA page_count")[0][0]

    before = pages()
    service.reload("[retention]\nmax_size = 0\nkeep_runs = 0")
    service.world.catch_up()
    assert "retention deleted 100 files of 1 runs" in caplog.text
    assert not has_files(service, run) and pages() < before / 2


def test_the_configs_limits_are_applied_again_as_runs_grow_old(service):
    service.reload('[retention]\nmax_age = "1d"\nmax_run_age = "7d"\nkeep_runs = 0')
    run = service.run(FRESH)["id"]
    service.world.skip(86400 - 60)
    assert has_files(service, run)
    service.world.skip(INTERVAL_SECONDS + 1)
    assert not has_files(service, run) and service.runs()
    service.world.skip(6 * 86400)
    assert service.runs() == []


def test_an_item_whose_file_is_gone_or_cut_short_runs_again(service):
    text = 'command = ["seq", "10000"]\ncache = true\nmatrix.n = [0, 1, 2]'
    service.run(text)
    gone, short, _ = service.stored_files()
    gone.unlink()
    short.write_text("1\n")
    items = service.items(service.run(text)["id"])
    assert [item["cached"] for item in items] == [False, False, True]
    assert service.run(text)["counts"]["cached"] == 3


def tables_with_rows(service):
    tables = service.query("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in tables if service.query(f"SELECT 1 FROM {name} LIMIT 1")}


def test_a_dropped_run_leaves_only_its_history(service):
    many = 'command = ["seq", "3000"]\ncache = true\nmatrix.n = { range = [1, 100] }'
    service.run(many, "many")
    for build in ("v1", "v2", "v2"):
        last = service.run(CACHED, build=build)["id"]
    history = service.get("/sweeps/sweep/history")
    assert 'href="/runs/2"' in service.http.get("http://localhost/sweeps/sweep").text
    service.query("PRAGMA wal_checkpoint(PASSIVE)")
    size = (service.state / "sweepd.db").stat().st_size

    assert drop_runs(service, {"max_run_age": "1h", "keep_runs": 0}) == [1, 2, 3, last]
    assert drop_runs(service) == []
    assert {name for name in tables_with_rows(service) if not name.startswith("history_")} <= {
        "machines",
        "sweep_names",
        *("facts", "_sqlite_migrations", "sqlite_sequence"),
        *("latest", "previous", "run_totals", "item_totals"),
    }
    assert service.stored_files() == []
    assert (service.state / "sweepd.db").stat().st_size < size / 3
    totals = service.series("sweepd_runs") + service.series("sweepd_items")
    assert {value for _, value in totals} == {0}
    assert service.get("/sweeps/sweep/history") == history
    for page in ("/", "/sweeps/sweep"):
        assert (
            'href="/runs/'
            not in service.http.get(f"http://localhost{page}").raise_for_status().text
        )
    assert "deleted by retention" in service.http.get(f"/runs/{last}").json()["error"]
    again = service.run(CACHED, build="v2")
    assert (again["id"], again["counts"]["cached"]) == (last + 1, 0)
    assert service.value("sweepd_items", phase="succeeded") == 2


def test_retention_knows_every_table_that_names_a_run(service):
    sql = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'run'"
    known = {*old_runs.REMAINS, *old_runs.OUTSTANDING, "cache", "history_values", "history_changes"}
    assert {name for (name,) in service.query(sql)} == known


def test_a_run_stays_while_another_needs_it_or_it_has_work_left(service):
    lender, borrower = service.run(CACHED)["id"], service.run(CACHED)["id"]
    keep_one = {"max_run_age": 0, "keep_runs": 1}
    assert drop_runs(service, keep_one) == [lender, borrower] and has_files(service, borrower)
    service.query(f"INSERT INTO loans VALUES ({borrower}, {lender})")  # as when they overlap
    newest = service.run(FRESH)["id"]
    assert drop_runs(service, keep_one) == [newest]

    service.query(
        f"INSERT INTO batches VALUES ('unreleased', {newest}, 'local', '{{}}', NULL, 'main')",
    )
    event = {"sweep": "outside", "phase": "succeeded", "occurred_at": "2026-01-01T00:00:00Z"}
    parent = service.post("/events", event | {"key": "parent"})["id"]
    child = event | {"key": "child", "parent": parent}
    child_id = service.post("/events", child | {"phase": "running"})["id"]
    assert drop_runs(service) == [newest, parent, child_id]
    service.post("/events", child)
    service.query("DELETE FROM batches")
    assert drop_runs(service) == []


def test_what_an_interrupted_round_left_goes_in_the_next(service):
    service.run(FRESH)
    drop_runs(service, {})
    service.query("DELETE FROM runs")
    gc(service, {})
    assert service.stored_files() == [] and not tables_with_rows(service) & {*old_runs.REMAINS}


def build_of(service, run):
    [step] = service.get(f"/runs/{run}/steps")
    return step["reused_from"], service.get(f"/runs/{run}/steps/build/log")


@pytest.mark.parametrize("limit", ["max_age", "max_run_age"])
def test_a_run_has_the_log_of_its_build_after_gc(service, limit):
    maker, borrower = (service.run(BUILT, "project/sweep")["id"] for _ in range(2))
    assert service.post("/gc", {limit: 0, "keep_runs": 1})["dropped_builds"] == 0
    assert build_of(service, borrower) == (maker, b"compiling\n")

    everything = {limit: 0, "keep_runs": 0}
    assert service.post("/gc", everything | {"dry_run": True})["dropped_builds"] == 1
    assert list(service.state.glob("builds/*"))
    assert service.post("/gc", everything)["dropped_builds"] == 1
    assert not list(service.state.glob("builds/*"))
    assert build_of(service, service.run(BUILT, "project/sweep")["id"]) == (None, b"compiling\n")
