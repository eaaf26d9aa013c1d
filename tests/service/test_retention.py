"""Retention through the CLI, and of real git mirrors. tests/simulation has its rules."""

import os
import shutil

from tests.support import commits
from tests.support.daemon import wait_for
from tests.support.retention import drop_runs, gc, has_files

# Item 0 has a large log, and item 1 a small one.
CACHED = """
    script = 'seq "$n"; echo "lines=$n"; echo "$n" > "$SWEEPD_OUT/n"'
    outputs = ["n"]
    cache = true
    matrix.n = [10000, 3]
    metrics.lines = { regex = 'lines=(\\d+)', better = "lower" }
"""


def dangling_entries(service):
    return service.query(
        "SELECT 1 FROM cache JOIN files USING (run, idx, attempt) "
        "WHERE files.key IS NULL AND data IS NULL"
    )


def test_gc_takes_files_and_their_cache_entries_but_no_measurement(service):
    run = service.run(CACHED, build="v1")["id"]
    results, history = service.get(f"/runs/{run}/results"), service.json("history", "sweep")
    service.wait_for_uploads()
    assert "there is no limit" in service.cli("gc").stderr
    flags = ["--max-age", "0", "--keep-runs", "0"]
    planned = service.json("gc", *flags, "--dry-run")
    assert has_files(service, run) and (planned["runs"], planned["files"]) == (1, 4)

    assert service.json("gc", *flags) == planned | {"dry_run": False}
    assert (service.stored_files(), dangling_entries(service)) == ([], [])
    assert "deleted by retention" in service.cli("logs", run, 1, status=2).stderr
    assert service.get(f"/runs/{run}/results") == results
    assert service.json("history", "sweep") == history
    again = service.run(CACHED, build="v1")
    assert again["counts"]["cached"] == 0 and has_files(service, again["id"])


def test_a_mirror_is_compacted_with_no_commit_lost_and_goes_after_its_last_run(service):
    repo = commits.Commits(service.folder)
    first, lost = repo.add(1, "broken")
    failed = service.run(commits.SWEEP)["id"]
    repo.git("reset", "--hard", first)
    repo.add(2)
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--quiet", "--prune=now")
    held = commits.SWEEP.replace(
        "script = '",
        f"script = 'until [ -e {service.folder}/go ]; do sleep 0.05; done; git fsck && ",
    )
    live = service.submit(held)
    wait_for(lambda: service.get(f"/runs/{live}")["counts"]["running"])
    [mirror] = (service.state / "sources").iterdir()

    assert gc(service, {})["compacted_mirrors"] == 1
    assert list(mirror.glob("objects/??/*")) == []
    service.write("go", "")
    assert service.wait(live)["phase"] == "succeeded"
    retried = service.wait(service.post(f"/runs/{failed}/retry")["id"])
    assert retried["build"] == lost and "setup" in retried["reason"]

    os.utime(mirror / "FETCH_HEAD", (1e9, 1e9))
    assert drop_runs(service, {"max_run_age": 0, "keep_runs": 1}) and mirror.exists()
    assert drop_runs(service) == [] and not mirror.exists()


def test_a_retry_fetches_a_mirror_that_is_gone(service):
    commits.Commits(service.folder).add("broken")
    run = service.run(commits.SWEEP)["id"]
    shutil.rmtree(service.state / "sources")
    assert "setup" in service.wait(service.post(f"/runs/{run}/retry")["id"])["reason"]
