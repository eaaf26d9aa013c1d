import contextlib
import http.server
import json
import shutil
import sqlite3
import subprocess
import tarfile
import threading
import time

import pytest

from tests.support.commits import Commits
from tests.support.daemon import wait_for
from tests.support.service import Service

# Named, because the restored daemon gets its own copy of the file while the first still exists.
CACHED = 'name = "kept"\ninputs = ["sweep.toml"]\ncommand = ["seq", "10000"]\ncache = true'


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
    # The daemon removes its copy only after the last byte has gone out.
    wait_for(lambda: not any((service.state / "tmp").iterdir()), "the copy to be removed")


def test_a_bad_target_is_refused(service):
    assert "state folder" in service.cli("backup", service.state / "sweepd.db", status=2).stderr
    assert "cannot write it" in service.cli("backup", "no/such/folder.db", status=2).stderr


def test_a_backup_with_files_restores_into_any_storage(service, tmp_path):
    run = service.run(CACHED + "\nmatrix.n = [1, 2]")
    service.wait_for_uploads()
    archive = tmp_path / "all.tar"
    assert service.json("backup", "--files", archive)["files"] == 2
    assert archive.stat().st_mode & 0o077 == 0
    assert list((service.state / "tmp").iterdir()) == []

    elsewhere = tmp_path / "elsewhere"
    with Service(tmp_path / "restored", f'storage.path = "{elsewhere}"') as restored:
        restored.state.mkdir()
        subprocess.run(["tar", "-xf", archive, "-C", restored.state], check=True)
        assert restored.start().runs() == [run]
        restored.wait_for_uploads()
        assert len(list(elsewhere.rglob("log"))) == 2
        assert restored.item_log(run["id"], 1) == service.item_log(run["id"], 1)
        assert restored.run(CACHED + "\nmatrix.n = [1, 2]")["counts"]["cached"] == 2

    good = archive.read_bytes()
    gone, changed = service.stored_files()
    gone.unlink()
    changed.write_bytes(changed.read_bytes()[::-1])
    assert "gone or damaged: 2" in service.cli("backup", "--files", archive, status=1).stderr
    assert archive.read_bytes() == good
    with tarfile.open(tmp_path / "all.tar.incomplete") as rest:
        assert rest.getnames() == ["sweepd.db", "backup.json"]


def test_a_copy_made_after_a_stop_is_whole(service, tmp_path):
    run = service.run(CACHED)
    service.cli("stop")
    with contextlib.closing(
        sqlite3.connect(shutil.copy(service.state / "sweepd.db", tmp_path))
    ) as db:
        assert db.execute("SELECT id, phase FROM runs").fetchall() == [(run["id"], "succeeded")]


@pytest.mark.parametrize("found_by", ["backup", "request"])
def test_damage_is_reported_and_replaces_no_backup(service, tmp_path, found_by):
    run = service.run(CACHED)["id"]
    copy, path = tmp_path / "copy.db", service.state / "sweepd.db"
    service.cli("backup", copy)
    good = copy.read_bytes()
    service.cli("stop")
    with contextlib.closing(sqlite3.connect(path)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)

    assert service.start().http.get("http://localhost/healthz").status_code == 200
    if found_by == "backup":
        assert "is damaged" in service.cli("backup", copy, status=2).stderr
        assert copy.read_bytes() == good and list((service.state / "tmp").iterdir()) == []
    else:
        assert not service.http.get(f"/runs/{run}/events").is_success
    health = service.http.get("http://localhost/healthz")
    assert health.status_code == 503 and "damaged" in health.text


def test_a_backup_cut_short_on_the_way_replaces_nothing(service, tmp_path):
    class CuttingProxy(http.server.BaseHTTPRequestHandler):
        """It gives no length, so the end of the connection passes for the end of the reply."""

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = service.http.post("/backup", json=body)
            self.send_response(200)
            self.send_header("Repr-Digest", reply.headers.get("Repr-Digest", ""))
            self.end_headers()
            self.wfile.write(reply.content[:-4096])

    copy = service.write("copy", "good")
    with http.server.HTTPServer(("127.0.0.1", 0), CuttingProxy) as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}"
        for flags in ([], ["--files"]):
            threading.Thread(target=proxy.handle_request, daemon=True).start()
            assert "cut short" in service.cli("backup", copy, "--url", url, *flags, status=5).stderr
    assert copy.read_text() == "good"


def test_a_daemon_that_a_command_started_stays_until_a_slow_backup_is_sent(tmp_path):
    with Service(tmp_path, "idle_exit = 2") as service:
        service.cli("run", service.write("large.toml", 'command = ["seq", "1000000"]'))
        # This run keeps the daemon from leaving before the backup has begun.
        held = service.write("held.toml", "script = 'until [ -e go ]; do sleep 0.05; done'")
        run = int(service.cli("run", held, "--detach").stdout)
        with service.http.stream("POST", "/backup", json={"files": True}) as reply:
            service.write("go", "")
            service.wait(run)
            time.sleep(5)  # past idle_exit, and the grace that a stopping server gives
            assert b'"missing_files": 0' in reply.read()


def test_a_run_of_the_worktree_can_be_retried_after_a_restore(service, tmp_path):
    repository, inner = Commits(service.folder), Commits(service.folder, "inner")
    for each in (repository, inner):
        each.add(1)
    repository.add_submodule(str(inner.path), "inner")
    edited = [repository.path / name for name in ("cost", "untracked", "inner/cost")]
    for path in edited:
        path.write_text(f"{path.name} as it was\n")
    sweep = f"""
        script = 'test -e {tmp_path}/fixed && cat built'
        source.git = "repo"
        steps.build = 'cat cost untracked inner/cost > built'
    """
    run = service.run(sweep, build="WORKTREE")
    assert run["phase"] == "failed"
    archive = tmp_path / "all.tar"
    service.cli("backup", "--files", archive)
    for path in [*edited, tmp_path / "fixed"]:
        path.write_text("as it is now\n")

    with Service(tmp_path / "restored") as restored:
        restored.state.mkdir()
        subprocess.run(["tar", "-xf", archive, "-C", restored.state], check=True)
        retry = restored.wait(restored.start().post(f"/runs/{run['id']}/retry")["id"])
        assert (retry["phase"], retry["warnings"]) == ("succeeded", [])
        log = restored.item_log(retry["id"])
        assert log == b"cost as it was\nuntracked as it was\ncost as it was\n"
