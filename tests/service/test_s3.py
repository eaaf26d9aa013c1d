import re

import pytest

from tests.support.minio import Minio
from tests.support.service import Service

LARGE = """
    script = 'seq 10000 | tee "$SWEEPD_OUT/numbers"; echo "n=$n"'
    outputs = ["numbers"]
    cache = true
    matrix.n = [5, 7]
    metrics.got = { regex = 'n=(\\d+)', better = "lower" }
"""


@pytest.fixture
def minio(tmp_path_factory):
    """It lies outside the sweep's folder, whose files are part of the cache key."""
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def service(tmp_path, minio):
    with Service(tmp_path, minio.config(prefix="team")).start() as started:
        yield started


def test_results_are_recorded_in_an_outage_and_uploads_catch_up(service, minio):
    minio.stop()
    run = service.run(LARGE, "nightly")
    assert run["phase"] == "succeeded"
    got = [m["value"] for item in service.items(1) for m in item["metrics"] if m["name"] == "got"]
    assert got == [5, 7]
    assert service.value("sweepd_uploads_pending") == 4
    assert service.post("/gc", {"max_age": 0, "keep_runs": 0})["runs"] == 0
    log = service.item_log(1)
    service.kill()
    minio.start()
    service.start()

    service.wait_for_uploads()
    assert [re.sub("-[0-9a-f]{8}/", "-NONCE/", key) for key in minio.keys("team")] == [
        f"team/nightly/lab/1-NONCE/{index}/0/{name}"
        for index in (0, 1)
        for name in ("log", "outputs/numbers")
    ]
    assert list((service.state / "spool").iterdir()) == []
    assert service.item_log(1) == log
    assert service.run(LARGE, "nightly")["counts"]["cached"] == 2


def test_a_gc_that_an_outage_cut_short_is_finished_later(service, minio):
    service.run(LARGE)
    service.wait_for_uploads()
    minio.stop()
    failure = service.http.post("/gc", json={"max_age": 0, "keep_runs": 0})
    assert "cannot reach s3://" in failure.json()["error"]
    minio.start()
    assert service.run(LARGE)["counts"]["cached"] == 0
    service.wait_for_uploads()
    service.post("/gc", {"max_age": 0, "keep_runs": 0})
    assert minio.keys() == []


def test_objects_are_inputs_keyed_by_their_content(service, minio):
    text = """
        script = 'cat "$SWEEPD_IN/${file#s3://bench/}"'
        inputs = ["${{ file }}"]
        cache = true
        matrix.file = { glob = "s3://bench/in/*.txt" }
    """
    for key in ("in/a b.txt", "in/c.txt", "in/d.csv", "in/deep/e.txt"):
        minio.client.put_object(Bucket=minio.bucket, Key=key, Body=key.encode())
    first = service.run(text)["id"]
    assert [service.item_log(first, index) for index in (0, 1)] == [b"in/a b.txt", b"in/c.txt"]
    minio.client.put_object(Bucket=minio.bucket, Key="in/c.txt", Body=b"changed")
    second = service.run(text)["id"]
    assert [item["cached"] for item in service.items(second)] == [True, False]
    assert service.item_log(second, 1) == b"changed"
