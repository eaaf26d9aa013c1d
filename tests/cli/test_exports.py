import csv
import hashlib
import json
import os
from unittest import mock
from xml.etree import ElementTree

import pytest

from sweepd.client import Client, NotFound

CONVERT = """
script = 'echo "$n"; echo $n > "$SWEEPD_OUT/$name"; echo 1 > $SWEEPD_OUT/output.json; test $n != 2'
env.name = "${{ n }}.txt"
outputs = ["*.txt"]
matrix.n = [1, 2, 3]
"""
SHARDS = """
script = 'cp "$shard$SWEEPD_ATTEMPT.xml" $SWEEPD_OUT/junit.xml; ! grep -q "<failure" $SWEEPD_OUT/*'
outputs = ["junit.xml"]
matrix.shard = ["good", "bad", "flaky", "cut", "crash\\u001b"]
retry.failed = 1
"""


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_files_of_failed_items_are_counted_and_can_be_left_out(daemon):
    daemon.run(CONVERT)
    told = daemon.cli("outputs", 1, "all", "--json")
    assert "2 of them may be cut off" in told.stderr
    assert {f["index"] for f in json.loads(told.stdout) if f["phase"] == "failed"} == {1}
    told = daemon.cli("outputs", 1, "flat", "--flat", "--phase=succeeded")
    assert files(daemon.folder / "flat") == ["1.txt", "3.txt"] and "cut off" not in told.stderr
    assert daemon.cli("logs", 1, "--phase=failed").stdout == "2\n"


def test_what_an_earlier_export_left_is_named(daemon):
    daemon.run(CONVERT)
    for flags, stray in ((["by-index"], "(1/2.txt"), (["flat", "--flat"], "(2.txt")):
        assert "also holds" not in daemon.cli("outputs", 1, *flags).stderr
        assert stray in daemon.cli("outputs", 1, *flags, "--phase=succeeded").stderr


def test_flat_writes_nothing_on_a_clash(daemon):
    daemon.run(CONVERT.replace("${{ n }}", "same"))
    told = daemon.cli("outputs", 1, "flat", "--flat", status=2)
    assert "item 0 and item 1 both have same.txt" in told.stderr
    assert not (daemon.folder / "flat").exists()


def test_teardown_can_tell_cut_off_files_from_whole_ones(daemon):
    careless = daemon.run(CONVERT + "steps.teardown = 'cat $SWEEPD_OUTPUTS/*/*.txt > all'")
    assert "2 of the files" in careless["warnings"][0]
    careful = "steps.teardown = 'cat $SWEEPD_SUCCEEDED/*/*.txt > good; cp $SWEEPD_RESULTS results'"
    assert daemon.run(CONVERT + careful)["warnings"] == []
    assert [(daemon.folder / name).read_text() for name in ("all", "good")] == [
        "1\n2\n3\n",
        "1\n3\n",
    ]
    assert json.loads((daemon.folder / "results").read_text())["not_succeeded"] == [1]


def test_the_files_of_a_cut_run_are_never_mixed_with_a_whole_ones(daemon):
    daemon.run(CONVERT)
    daemon.run(CONVERT, only={"n": ["3"]})
    daemon.cli("outputs", 1, "whole")
    daemon.cli("outputs", 2, "cut")
    daemon.cli("outputs", 2, "cut")
    [item] = json.loads((daemon.folder / "cut/items.json").read_text())["items"]
    assert (item["index"], item["params"]) == (0, {"n": 3})
    for run, folder in ((2, "whole"), (1, "cut")):
        assert "another --only" in daemon.cli("outputs", run, folder, status=2).stderr
    assert files(daemon.folder / "whole/0") == ["1.txt", "output.json"]


def test_items_as_csv_and_flaky_ones(daemon):
    daemon.run("""
        script = 'echo size=7; test "$phase$SWEEPD_ATTEMPT" != "=a,b0"'
        matrix.phase = ["plain", "=a,b"]
        retry.failed = 1
        metrics.size.regex = 'size=(\\d+)'
    """)
    header, *rows = csv.reader(daemon.cli("items", 1, "--format=csv").stdout.splitlines())
    assert len(set(header)) == len(header)
    assert [row[:4] for row in rows] == [["1", "0", "", "plain"], ["1", "1", "", "'=a,b"]]
    cells = dict(zip(header, rows[1], strict=True))
    assert (cells["phase"], cells["attempts"], float(cells["size"])) == ("succeeded", "2", 7)
    _, line = daemon.cli("items", 1, "--flaky").stdout.splitlines()
    assert "=a,b" in line and "exit" in line


def report(**cases):
    failure = '<failure message="1 != 2&#10;more">trace</failure>'
    inner = (
        f'<testcase classname="c" name="{n}">{failure * f}</testcase>' for n, f in cases.items()
    )
    suite = f'<testsuite name="s">{"".join(inner)}</testsuite>'
    return f'<?xml version="1.0"?><testsuites>{suite}</testsuites>'


def test_failed_and_flaky_tests_are_named_and_merged(daemon):
    for name, text in {
        "good0": report(fine=False),
        "bad0": report(broken=True, other=False),
        "bad1": report(broken=True, other=False),
        "flaky0": report(moody=True),
        "flaky1": report(moody=False),
        "cut0": report(lost=False)[:-9],
    }.items():
        daemon.write(f"{name}.xml", text)
    daemon.write("sweep.toml", SHARDS)
    for told in (daemon.cli("run", "sweep.toml", status=1).stderr, daemon.cli("results", 1).stdout):
        assert "Failed tests (1):\n  c.broken (item 1 shard=bad): 1 != 2\n" in told
        assert "Flaky tests (1):\n  c.moody (item 2 shard=flaky)" in told
    assert [test["name"] for test in daemon.json("results", 1)["tests"]["flaky"]] == ["moody"]
    merged = ElementTree.fromstring(daemon.cli("results", 1, "--format=junit").stdout)
    assert {c.get("name"): [child.tag for child in c] for c in merged.iter("testcase")} == {
        "fine": [],
        "broken": ["failure"],
        "other": [],
        "moody": ["flakyFailure"],
        "shard=cut": ["error"],
        "shard=crash\\x1b": ["failure"],
    }
    assert [merged.get(key) for key in ("tests", "failures", "errors")] == ["6", "2", "1"]
    assert merged[0].get("name") == "s [shard=good]"


def test_reports_in_a_log_count_though_the_script_exits_0(daemon):
    daemon.write("log", f"noise\n{report(one=True)}\n<noise\n{report(two=True, three=False)}")
    daemon.run("command = ['cat', 'log']\nparser = 'junit'")
    assert [test["name"] for test in daemon.get("/runs/1/results")["tests"]["failed"]] == [
        "one",
        "two",
    ]


def test_a_csv_row_that_is_no_data_is_warned_of_unless_excluded(daemon):
    daemon.write("parts.csv", "part,size\n,MB\na,1\n\nb,2\nTotal,3\n")
    text = "command = ['true']\nmatrix.row.csv = 'parts.csv'\n"
    units, total = daemon.run(text)["warnings"]
    assert "line 2 of parts.csv (,MB) looks like a row of units" in units
    assert "line 6 of parts.csv (Total,3) looks like a total" in total
    assert daemon.run(text + "exclude = [{ part = 'Total' }]")["warnings"] == [units]
    late = text + "matrix.row.after = 'setup'\nsteps.setup = 'true'"
    assert daemon.run(late)["warnings"] == [units, total]


def test_a_large_damaged_file_costs_no_other_and_any_name_can_be_fetched(daemon):
    names = ["a\nb", "c", "c\n", "100%2F?#+ ü"]
    daemon.run(f"""
        command = ['sh', '-c', 'cd "$SWEEPD_OUT"; for f; do seq 500000 > "$f"; done', 'sh',
            'a spoilt one', {", ".join(map(json.dumps, names))}]
        outputs = ["*"]
    """)
    with daemon.stored_files("a*spoilt*")[0].open("r+b") as stored:
        stored.write(b"spoilt")
    told = daemon.cli("outputs", 1, "out", status=1)
    assert told.stderr.count("error") == 1 and "a spoilt one of item 0 is damaged" in told.stderr
    folder = daemon.folder / "out/0"
    assert sorted(os.listdir(folder)) == sorted(names)

    # This is what a download leaves when it is killed.
    digest = hashlib.sha256((folder / "c").read_bytes()).hexdigest()
    (folder / f".{digest[:16]}.partial").write_text("1\n")
    assert "also holds" not in daemon.cli("outputs", 1, "out", status=1).stderr
    assert sorted(os.listdir(folder)) == sorted(names)


def test_a_full_disk_is_reported_with_the_file_that_did_not_fit(daemon):
    daemon.run("script = 'echo 1 > $SWEEPD_OUT/one'\noutputs = ['one']")
    (folder := daemon.folder / "out/0").mkdir(parents=True)
    digest = hashlib.sha256(b"1\n").hexdigest()
    (folder / f".{digest[:16]}.partial").symlink_to("/dev/full")
    told = daemon.cli("outputs", 1, "out", status=2)
    assert "No space left on device: 'out/0/one'" in told.stderr and not os.listdir(folder)


def test_many_files_come_in_pages_and_each_is_still_checked(daemon):
    sweep = """
        script = '''cd "$SWEEPD_OUT"; mkdir in; seq 1200 | split -l 1 -a 3 - in/; chmod +x in/aaa
        for n in $(seq 30); do head -c 200000 /dev/zero > medium$n; done; seq 99999 > large'''
        outputs = ["in/*", "medium*", "large"]
        matrix.n = [1, 2]
    """
    with mock.patch.dict(os.environ, daemon.env):
        run = Client().run(daemon.write("many.toml", sweep)).wait()
        written = run.outputs(whole := daemon.folder / "whole")
        assert len(written) == len(set(written)) == len(files(whole)) == 2 * 1231
        numbers = [int(path.read_text()) for path in sorted((whole / "1/in").iterdir())]
        assert numbers == list(range(1, 1201)) and os.access(whole / "1/in/aaa", os.X_OK)
        assert (whole / "1/large").read_text().endswith("\n99999\n")

        daemon.stored_files("medium7")[0].write_text("spoilt")
        daemon.query("UPDATE files SET data = x'00' WHERE idx = 0 AND name = 'outputs/in/aab'")
        with pytest.raises(NotFound, match=r"in/aab .* is damaged .*files not written: 2"):
            run.outputs(damaged := daemon.folder / "damaged")
    assert len(files(damaged)) == 2 * 1231 - 2 and not (damaged / "0/in/aab").exists()
