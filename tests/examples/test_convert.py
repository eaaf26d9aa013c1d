import csv
import runpy
import zlib

AWKWARD = "Q3 team's $5 (v2)"


def test_a_bad_scan_is_tolerated_and_is_the_only_one_redone_once_fixed(example):
    def run(*flags):
        counts = daemon.json("run", "images.toml", *flags)["counts"]
        daemon.cli("outputs", "last", "converted")
        with (daemon.folder / "converted/teardown/index.csv").open() as file:
            index = {row["scan"]: row["png"] for row in csv.DictReader(file)}
        assert len(index) == counts["succeeded"]
        assert index[f"{AWKWARD}.pgm"] == f"{AWKWARD}.png"
        return counts["succeeded"], counts["cached"], counts["failed"]

    daemon = example("convert")
    runpy.run_path(str(daemon.folder / "make_scans.py"))
    assert run("--limit", 3) == (3, 0, 0)
    assert run() == (19, 3, 1)
    (daemon.folder / "scans/sheet-13.pgm").write_bytes(b"P5\n2 2\n255\nabcd")
    assert run() == (20, 19, 0)

    (image,) = daemon.folder.glob("converted/*/sheet-13.png")
    assert zlib.decompressobj().decompress(image.read_bytes().split(b"IDAT")[1]) == b"\0ab\0cd"
