"""A merge of the items that `--only` or `--limit` has left does not stand in for the whole."""

import pytest

from tests.support.daemon import Daemon, wait_for
from tests.support.minio import Minio

SWEEP = """
needs = ["parts"]
script = 'echo "count: $(ls "$SWEEPD_IN/parts" | wc -l)" | tee "$SWEEPD_OUT/count"'
matrix.size = [1]
metrics.count = { regex = 'count: (\\d+)', better = "lower" }
outputs = ["count"]
publish = "s3://BUCKET/NAME/"

[stages.parts]
script = 'touch "$SWEEPD_OUT/done"'
matrix = { size = [1], part = [1, 2, 3] }
outputs = ["done"]
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cut")
    with Minio(folder / "minio") as minio, Daemon(folder / "d", minio.config()).start() as daemon:
        yield minio, daemon


@pytest.mark.parametrize(
    ("name", "options", "is_whole"),
    [
        ("only", {"only": {"part": ["1"]}}, False),
        ("limit", {"limit": 2}, False),
        ("shared", {"only": {"size": ["1"]}}, True),
    ],
)
def test_only_a_whole_merge_is_published_and_enters_the_history(s3, name, options, is_whole):
    def builds():
        found = daemon.http.get(f"/sweeps/{name}/history", params={"metric": "count"}).json()
        return [point["build"] for series in found.get("series", []) for point in series["points"]]

    minio, daemon = s3
    text = SWEEP.replace("BUCKET", minio.bucket).replace("NAME", name)
    cut = daemon.run(text, name, build="cut", **options)
    assert cut["phase"] == "succeeded"
    assert any("main may get just a part" in line for line in cut["warnings"]) != is_whole
    assert bool(minio.keys(name)) == is_whole
    daemon.cli("reparse", cut["id"], f"{name}.toml")

    daemon.run(text, name, build="whole")
    wait_for(lambda: "whole" in builds(), "the history")
    assert builds() == (["cut", "whole"] if is_whole else ["whole"])
    assert minio.keys(name) == [f"{name}/count"]
