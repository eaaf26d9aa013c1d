import contextlib
import sqlite3

from sweepd.analysis.results import MAX_POINTS


def test_csv_has_every_point_of_a_run_beyond_the_default_limit(daemon):
    run = daemon.run(f"command = ['true']\nmatrix.n.range = [0, {MAX_POINTS + 1}]", limit=1)["id"]
    with contextlib.closing(sqlite3.connect(daemon.state / "sweepd.db")) as db, db:
        db.row_factory = sqlite3.Row
        row = dict(db.execute("SELECT * FROM items").fetchone()) | {"metrics": None}
        db.executemany(
            f"INSERT INTO items VALUES ({', '.join(f':{name}' for name in row)})",
            (
                row | {"idx": n, "turn": n, "params": f'{{"n":{n}}}'}
                for n in range(1, MAX_POINTS + 2)
            ),
        )
        total = "json_set(progress, '$.stages[0].counts.total', ?)"
        db.execute(f"UPDATE runs SET progress = {total}", [MAX_POINTS + 2])
    rows = daemon.cli("results", run, "--format", "csv").stdout.splitlines()[1:]
    assert [int(each.partition(",")[0]) for each in rows] == list(range(MAX_POINTS + 2))
    cut = daemon.cli("results", run, "--format", "csv", "--limit", 2, status=2)
    assert "25,000 items are left out" in cut.stderr and not cut.stdout
    assert daemon.get(f"/runs/{run}/results", limit=2) == daemon.json("results", run, "--limit", 2)
