"""`sweepd export`: its tables, and what a second export to the same file does."""

import contextlib
import re
import sqlite3
from pathlib import Path

import pandas
import pytest

from sweepd.model.base.errors import NotFound, Refused, Unreachable
from sweepd.store import export, export_file
from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon, wait_for
from tests.support.simulation.service import SimulatedService

MANUAL = (Path(__file__).parents[2] / "docs/history.md").read_text()
COST = "metrics.cost = { regex = 'cost=(\\S+)', better = 'lower' }\n"
GRID = COST + "script = 'echo cost=$n other=7; test $n != 3 -o -e mended'\nmatrix.n = [1, 2, 3]\n"
NOTHING = {"runs": 0, "items": 0, "measurements": 0}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("export")).start() as daemon:
        yield daemon


def rows(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def by_commit(path, sweep):
    query = re.search(r"```sql\n(.*?)```", MANUAL, re.S)[1].replace("nightly", sweep)
    return rows(path, f"SELECT build, params, mean, samples FROM ({query})")


def costs(path, columns="run, item, value"):
    return rows(path, f"SELECT {columns} FROM measurements WHERE metric = 'cost' ORDER BY 1, 2, 3")


def test_the_manuals_query_gives_a_metric_by_commit(shared, tmp_path):
    first, second, third = Commits(shared.folder).add(10, 20, 30)
    sweep = f"repetitions = 2\nmatrix.n = [8]\n{SWEEP}"
    for build in (third, second):
        shared.run(sweep, "nightly", build=build)
    shared.run(sweep, "nightly", mode="compare", base=second, build=third, max_pairs=2)
    older = shared.write("old.csv", f"build,metric,value,n\n{first[:9]},cost,11,8\n")
    shared.cli("import", "nightly", older)
    shared.cli("export", file := tmp_path / "results.db", "--sweep=nightly")
    with contextlib.closing(sqlite3.connect(file)) as db:
        frame = pandas.read_sql(re.search(r"```sql\n(.*?)```", MANUAL, re.S)[1], db)
        for table in ("runs", "items", "measurements", "builds"):
            listed = re.search(rf"^\| `{table}` \|.*\|(.*)\|$", MANUAL, re.M)[1]
            columns = pandas.read_sql(f"SELECT * FROM {table}", db).columns
            assert re.findall(r"`(\w+)`", listed) == list(columns)
    assert frame[["build", "params", "mean", "samples"]].values.tolist() == [
        [first, '{"n":8}', 11, 1],
        [second, '{"n":8}', 20, 2],
        [third, '{"n":8}', 30, 2],
    ]
    assert pandas.to_datetime(frame["committed_at"]).notna().all()


def test_builds_are_named_and_ordered_as_in_the_history_once_it_has_a_source(shared, tmp_path):
    repository = Commits(shared.folder, "tagged")
    first, second, third = repository.add(10, 20, 30)
    repository.git("tag", "v3")
    sweep = f"matrix.n = ['8']\n{COST}"
    shared.run(f"{sweep}script = 'echo cost=30'", "late", build="v3")
    shared.cli("import", "late", shared.write("l.csv", f"build,metric,value,n\n{second},cost,20,8"))
    shared.cli("export", file := tmp_path / "results.db", "--sweep=late")
    sweep += "script = 'echo cost=10'\nsource.git = 'tagged'\nhistory.confirm = false"
    shared.run(sweep, "late", build=first)
    for each in (file, fresh := tmp_path / "fresh.db"):
        shared.cli("export", each, "--sweep=late")
    costs = {first: 10, second: 20, third: 30}
    assert by_commit(file, "late") == [(build, '{"n":"8"}', costs[build], 1) for build in costs]
    for table in ("runs", "items", "measurements", "builds"):
        assert set(rows(file, f"SELECT * FROM {table}")) == set(
            rows(fresh, f"SELECT * FROM {table}")
        )


def test_the_manuals_query_keeps_stages_and_units_apart_and_has_runs_with_no_build(
    shared, tmp_path
):
    earlier = f"needs = ['make']\n[stages.make]\nscript = 'echo cost=1000'\n{COST}"
    shared.run(f"{COST}script = 'echo cost=10'\n{earlier}", "mixed", build="v1")
    shared.run(
        f"{COST}script = 'echo cost=20'".replace("better", "unit = 's', better"),
        "mixed",
        build="v1",
    )
    shared.run(f"{COST}script = 'echo cost=30'", "mixed")
    shared.cli("export", file := tmp_path / "results.db", "--sweep=mixed")
    assert sorted(row[2:] for row in by_commit(file, "mixed")) == [(10, 1), (20, 1), (30, 1)]


def test_a_second_export_adds_retries_and_replaces_what_was_reparsed(shared, tmp_path):
    def update():
        return shared.json("export", file, "--sweep=grid")

    file, run = tmp_path / "results.db", shared.run(GRID, "grid")["id"]
    assert update()["items"] == 3 and update() == NOTHING
    assert rows(file, "SELECT phase, exit_code, attempts FROM items")[2] == ("failed", 1, 1)
    shared.write("mended", "")
    retry = shared.wait(shared.post(f"/runs/{run}/retry")["id"])["id"]
    assert update()["runs"] == 1
    assert costs(file, "run, value, cached") == [
        *((run, 1, 0), (run, 2, 0)),
        *((retry, 1, 1), (retry, 2, 1), (retry, 3, 0)),
    ]
    original, repeated, *_ = costs(file, "params, host, measured_at")
    assert all(original) and original == repeated
    shared.post(
        f"/runs/{run}/reparse", {"text": GRID.replace("'cost=", "'other="), "path": "grid.toml"}
    )
    assert update()["runs"] == 1 and update() == NOTHING
    assert costs(file)[:3] == [(run, 0, 7), (run, 1, 7), (retry, 0, 1)]


def test_a_run_under_way_is_completed_later(shared, tmp_path):
    waits = "script = 'until test $n = 1 -o -e go; do sleep 0.05; done; echo cost=$n'\n"
    run = shared.submit(COST + waits + "matrix.n = [1, 2]\nparallelism = 2", "slow")
    wait_for(lambda: shared.get(f"/runs/{run}")["counts"]["succeeded"])
    shared.cli("export", file := tmp_path / "results.db", "--sweep=slow")
    assert rows(file, "SELECT phase, ended_at FROM runs") == [("running", None)]
    shared.write("go", "")
    shared.wait(run)
    shared.cli("export", file, "--sweep=slow")
    assert rows(file, "SELECT phase FROM runs") == [("succeeded",)]
    assert costs(file) == [(run, 0, 1), (run, 1, 2)]


def test_other_files_and_unknown_sweeps_are_refused_untouched(shared, tmp_path):
    (text := tmp_path / "notes.db").write_text("not a database, but worth keeping")
    rows(other := tmp_path / "other.db", "CREATE TABLE runs (id)")
    for file, said in ((text, "not a database"), (other, "not an export")):
        before = file.read_bytes()
        assert said in shared.cli("export", file, status=2).stderr
        assert file.read_bytes() == before
    assert "cannot export" in shared.cli("export", tmp_path / "no/such.db", status=2).stderr
    assert "nothing is stored" in shared.cli("export", "new.db", "--sweep=x", status=2).stderr
    assert not (shared.folder / "new.db").exists()


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "PAGE_BYTES", 1)  # so that every row is a page
    with SimulatedService(tmp_path / "daemon", lambda *_: {"log": b"cost=5\n"}) as made:
        yield made


def update(service, file, fault=lambda part: None):
    """Do what the command does. `fault` is called after each page."""

    def pages_of(part):
        route, query = f"/runs/{part['run']}/export", {}
        if not part["nonce"]:
            route, query = f"/sweeps/{part['sweep']}/export", {"run": part["run"] or 0}
        while True:
            yield (page := service.get(route, **query))
            fault(part)
            if not page["next"]:
                return
            query["after"] = page["next"]

    return export_file.update(file, service.get("/export"), None, pages_of)


def test_what_retention_drops_stays_or_comes_from_the_history(service, tmp_path):
    kept, late, unfinished = (tmp_path / f"{name}.db" for name in ("kept", "late", "unfinished"))
    run = service.submit(GRID, build="v1")
    reported = {"sweep": "ci", "key": "k", "occurred_at": "2031-03-09T08:00:00Z"}
    service.post("/events", reported | {"phase": "running"})
    update(service, unfinished)
    service.post("/events", reported | {"phase": "succeeded"})
    service.wait(run)
    update(service, kept)
    service.world.skip(100)
    assert service.post("/gc", {"max_run_age": 1, "keep_runs": 0})["dropped_runs"] == 2
    assert update(service, kept) == NOTHING
    assert costs(kept) == [(run, item, 5) for item in range(3)]
    for file in (late, unfinished):
        assert update(service, file)["measurements"] and update(service, file) == NOTHING
        assert costs(file, "run, item, params") == [(run, None, f'{{"n":{n}}}') for n in (1, 2, 3)]
    assert rows(unfinished, "SELECT sweep, phase FROM runs") == [("ci", "unknown")]


def test_a_dropped_runs_history_follows_its_series(service, tmp_path):
    first = service.run(GRID)["id"]
    service.world.skip(100)
    service.post("/gc", {"max_run_age": 1, "keep_runs": 0})
    update(service, file := tmp_path / "results.db")
    service.run(GRID.replace("[1, 2, 3]", "['1', '2', '3']"))
    update(service, file)
    expected = [(f'{{"n":"{n}"}}', run, 5) for n in (1, 2, 3) for run in (first, first + 1)]
    assert costs(file, "params, run, value") == expected


def test_a_later_import_is_added_once(service, tmp_path):
    file = tmp_path / "results.db"
    for sweep, lines in (("a", "v1,cost,1\nv2,cost,2"), ("b", "v1,cost,9"), ("a", "v2,cost,3")):
        service.post(f"/sweeps/{sweep}/import", {"text": f"build,metric,value\n{lines}\n"})
        assert update(service, file)["measurements"] and update(service, file) == NOTHING
    assert costs(file, "sweep, build, value") == [("a", "v1", 1), ("a", "v2", 3), ("b", "v1", 9)]


@pytest.mark.parametrize("error", [Unreachable, KeyboardInterrupt, NotFound])
def test_a_run_is_never_left_half_written(service, tmp_path, monkeypatch, error):
    def fault(part):
        if part["run"] == 2:
            raise error

    monkeypatch.setattr(export_file, "SECONDS_BETWEEN_COMMITS", 0)
    service.run(GRID)
    service.run(GRID)
    with contextlib.suppress(Unreachable, KeyboardInterrupt):
        update(service, file := tmp_path / "results.db", fault)
    assert rows(file, "SELECT id FROM runs UNION SELECT run FROM measurements") == [(1,)]
    assert update(service, file)["runs"] == 1
    assert costs(file) == [(run, item, 5) for run in (1, 2) for item in range(3)]


def test_runs_that_only_share_an_id_are_never_mixed(service, tmp_path):
    service.run(GRID)
    update(service, file := tmp_path / "results.db")
    before = file.read_bytes()
    with SimulatedService(tmp_path / "other") as other, pytest.raises(Refused, match="another"):
        update(other, file)
    # This is what a daemon has that was restored from a backup, and then made its run 1 again.
    rows(service.state / "sweepd.db", "UPDATE runs SET nonce = 'different'")
    with pytest.raises(Refused, match="backup is restored"):
        update(service, file)
    assert file.read_bytes() == before
