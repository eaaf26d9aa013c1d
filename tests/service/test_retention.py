import contextlib
import sqlite3

from tests.support.daemon import wait_for

# Item 0 has a large log, and item 1 a small one.
SWEEP = """
    script = 'seq "$n"; echo "lines=$n"; echo "$n" > "$SWEEPD_OUT/n"'
    outputs = ["n"]
    cache = {cache}
    matrix.n = [10000, 3]
    metrics.lines = {{ regex = 'lines=(\\d+)', better = "lower" }}
"""
CACHED, FRESH = SWEEP.format(cache="true"), SWEEP.format(cache="false")
EVERYTHING = {"max_age": 0, "keep_runs": 0}


def gc(service, limits):
    service.wait_for_uploads()
    return service.post("/gc", limits)


def has_files(service, run):
    answers = {service.http.get(f"/runs/{run}/items/{n}/log").status_code for n in (0, 1)}
    assert answers in ({200}, {404})
    return answers == {200}


def dangling_entries(service):
    with contextlib.closing(sqlite3.connect(service.state / "sweepd.db")) as db:
        return db.execute(
            "SELECT count(*) FROM cache JOIN files USING (run, idx, attempt) "
            "WHERE files.key IS NULL AND data IS NULL"
        ).fetchone()[0]


def test_gc_takes_files_and_their_cache_entries_but_no_measurement(service):
    run = service.run(CACHED, build="v1")["id"]
    results, history = service.get(f"/runs/{run}/results"), service.json("history", "sweep")
    service.wait_for_uploads()
    assert "there is no limit" in service.cli("gc").stderr
    flags = ["--max-age", "0", "--keep-runs", "0"]
    planned = service.json("gc", *flags, "--dry-run")
    assert has_files(service, run) and (planned["runs"], planned["files"]) == (1, 4)

    assert service.json("gc", *flags) == planned | {"dry_run": False}
    assert (service.stored_files(), dangling_entries(service)) == ([], 0)
    assert "deleted by retention" in service.cli("logs", run, 1, status=2).stderr
    assert service.get(f"/runs/{run}/results") == results
    assert service.json("history", "sweep") == history
    again = service.run(CACHED, build="v1")
    assert again["counts"]["cached"] == 0 and has_files(service, again["id"])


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
        script = 'seq 10000; [ "$n" != 2 ] || sleep 300'
        cache = true
        matrix.n = {}
    """
    service.run(text.format([0]))
    run = service.submit(text.format([0, 1, 2]))
    wait_for(lambda: service.get(f"/runs/{run}")["counts"]["succeeded"] == 2)
    assert gc(service, EVERYTHING)["runs"] == 0
    assert has_files(service, run)


def test_the_configs_limits_apply_by_themselves_and_give_space_back(service):
    text = 'command = ["seq", "3000"]\nmatrix.n = { range = [1, 100] }'
    run = service.run(text)["id"]

    def pages():
        with contextlib.closing(sqlite3.connect(service.state / "sweepd.db")) as db:
            return db.execute("PRAGMA page_count").fetchone()[0]

    before = pages()
    service.reload("[retention]\nmax_size = 0\nkeep_runs = 0")
    wait_for(lambda: "retention deleted 100 files of 1 runs" in service.log())
    assert not has_files(service, run) and pages() < before / 2


def test_an_item_whose_file_is_gone_or_cut_short_runs_again(service):
    text = 'command = ["seq", "10000"]\ncache = true\nmatrix.n = [0, 1, 2]'
    service.run(text)
    gone, short, _ = service.stored_files()
    gone.unlink()
    short.write_text("1\n")
    items = service.items(service.run(text)["id"])
    assert [item["cached"] for item in items] == [False, False, True]
    assert service.run(text)["counts"]["cached"] == 3
