import contextlib
import shutil
import sqlite3

from tests.support.daemon import wait_for
from tests.support.service import Service

CACHED = 'command = ["seq", "10000"]\ncache = true'


def test_a_restored_backup_has_the_runs_their_logs_and_the_cache(service, tmp_path):
    run = service.run(CACHED)
    service.wait_for_uploads()
    copy = tmp_path / "copy.db"
    assert service.json("backup", copy) == {"file": str(copy), "bytes": copy.stat().st_size}
    assert copy.stat().st_mode & 0o077 == 0
    service.run(CACHED, "later")

    with Service(tmp_path / "restored") as restored:
        shutil.copytree(service.state / "storage", restored.state / "storage")
        shutil.copy(copy, restored.state / "sweepd.db")
        assert restored.start().runs() == [run]
        assert restored.item_log(run["id"]) == service.item_log(run["id"])
        assert restored.run(CACHED)["counts"]["cached"] == 1


def test_a_backup_in_the_middle_of_a_run_is_consistent(service, tmp_path):
    run = service.submit('command = ["sleep", "0.01"]\nmatrix.n = { range = [1, 100000] }')
    wait_for(lambda: service.get(f"/runs/{run}")["counts"]["succeeded"])
    service.cli("backup", tmp_path / "copy.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "copy.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        counted, listed = db.execute(
            "SELECT json_extract(counts, '$.succeeded'), "
            "(SELECT count(*) FROM items WHERE state = 'succeeded') FROM runs"
        ).fetchone()
    assert counted == listed > 0
    assert list((service.state / "tmp").iterdir()) == []


def test_a_bad_target_is_refused(service):
    assert "state folder" in service.cli("backup", service.state / "sweepd.db", status=2).stderr
    assert "cannot write it" in service.cli("backup", "no/such/folder.db", status=2).stderr
