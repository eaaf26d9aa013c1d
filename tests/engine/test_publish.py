"""s3:// inputs and `publish`, against a real S3 server."""

import pytest

from tests.support.daemon import Daemon
from tests.support.minio import Minio


@pytest.fixture
def s3(tmp_path):
    with Minio(tmp_path / "minio") as minio, Daemon(tmp_path, minio.config()).start() as daemon:
        yield minio, daemon


def test_objects_are_converted_once_for_each_version_and_published(s3):
    minio, daemon = s3
    where = {"Bucket": minio.bucket}
    sweep = f"""
        script = 'grep -v bad "$SWEEPD_IN/${{file#s3://*/}}" | tr a-z A-Z > "$SWEEPD_OUT/up.txt"'
        inputs = ["${{{{ file }}}}"]
        outputs = ["up.txt"]
        publish = "s3://{minio.bucket}/out/${{{{ file.stem }}}}/"
        cache = true
        matrix.file.glob = "s3://{minio.bucket}/in/*.txt"
    """

    def published():
        keys = filter(lambda key: key.startswith("out/"), minio.keys())
        return {key: minio.client.get_object(**where, Key=key)["Body"].read() for key in keys}

    for key, body in (("a b.txt", b"one"), ("c.txt", b"two"), ("d.txt", b"bad"), ("e.bin", b"no")):
        minio.client.put_object(**where, Key=f"in/{key}", Body=body)
    daemon.run(sweep)
    assert published() == {"out/a b/up.txt": b"ONE\n", "out/c/up.txt": b"TWO\n"}

    minio.client.put_object(**where, Key="in/c.txt", Body=b"three")
    minio.client.delete_object(**where, Key="out/a b/up.txt")
    assert [item["cached"] for item in daemon.items(daemon.run(sweep)["id"])] == [
        True,
        False,
        False,
    ]
    assert published() == {"out/a b/up.txt": b"ONE\n", "out/c/up.txt": b"THREE\n"}


def test_colliding_destinations_are_refused_and_a_failed_copy_fails_the_run(s3):
    minio, daemon = s3
    sweep = "script = 'touch $SWEEPD_OUT/x'\noutputs = ['x']\n"
    sweep += "publish = 's3://{}/${{{{ f.stem }}}}'\n"
    path = daemon.write("s.toml", sweep.format(minio.bucket) + "matrix.f = ['a.png', 'a.jpg']")
    assert "would collide" in daemon.cli("run", path, status=2).stderr
    assert daemon.get("/runs") == []
    run = daemon.run(sweep.format("no-such-bucket") + "matrix.f = ['a.png']")
    assert (run["phase"], run["reason"].split(":")[0]) == ("failed", "publish failed")


def test_a_rerun_replaces_what_its_sweep_published_there_and_nothing_else(s3):
    minio, daemon = s3

    def publish(names, name="sweep", prefix="out"):
        text = f"script = 'cd $SWEEPD_OUT; mkdir d; touch {names}'\noutputs = ['**/*']\n"
        record = daemon.run(f"{text}publish = 's3://{minio.bucket}/{prefix}/'", name)
        assert record["phase"] == "succeeded", record["reason"]
        keys = minio.keys()
        return {key.removeprefix("out/") for key in keys if key.startswith("out/")}

    publish("a b d/c edited")
    publish("beside", name="other")
    publish("below", prefix="out/inner")
    for key in ("theirs", "edited"):
        minio.client.put_object(Bucket=minio.bucket, Key=f"out/{key}", Body=b"by hand")
    others = {"beside", "inner/below", "theirs", "edited"}
    assert publish("a new") == {"a", "new", *others}
    assert publish("b") == {"b", *others}


def test_prefixes_that_are_read_in_parts_may_not_collide_with_earlier_parts(s3):
    minio, daemon = s3
    run = daemon.run(f"""
        [stages.a]
        script = 'touch "$SWEEPD_OUT/$name"'
        matrix.name = ["y.png", "x.png", "z.png", "y.jpg"]
        outputs = ["*"]
        [stages.b]
        script = 'touch "$SWEEPD_OUT/x"'
        matrix.name = ["y.png", "x.png", "z.png", "y.jpg"]
        matrix.file = {{ glob = "*", after = "a" }}
        outputs = ["x"]
        publish = "s3://{minio.bucket}/${{{{ file.stem }}}}"
    """)
    assert f"would collide under s3://{minio.bucket}/y/" in run["reason"]
