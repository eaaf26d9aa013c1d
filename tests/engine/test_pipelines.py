"""Stages hand real files on to each other."""

import pytest

from tests.support.daemon import Daemon

WORD_COUNT = """
cache = true

[stages.split]
script = 'mkdir "$SWEEPD_OUT/chunks"; split -l 10 big.csv "$SWEEPD_OUT/chunks/"'
inputs = ["big.csv"]
outputs = ["chunks/*"]

[stages.count]
script = '''
test "$(find "$SWEEPD_IN" -type f | wc -l)" = 1
wc -w < "$SWEEPD_IN/split/$chunk" > "$SWEEPD_OUT/words"
'''
matrix.chunk = { glob = "chunks/*", after = "split" }
outputs = ["words"]

[stages.merge]
needs = ["count"]
script = '''
awk '{ sum += $1 } END { print sum }' "$SWEEPD_IN"/count/*/words > "$SWEEPD_OUT/output.json"
'''
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("pipelines"), "[executors.local]\nslots = 2").start() as it:
        yield it


def worked(record):
    counts = {each["name"]: each["counts"] for each in record["stages"]}
    return {name: each["succeeded"] - each["cached"] for name, each in counts.items()}


def planned(daemon, name):
    stages = daemon.json("plan", f"{name}.toml")["stages"]
    return {each["name"]: (each["counts"]["total"], each["counts"]["cached"]) for each in stages}


def test_an_edit_runs_again_only_what_it_changes(daemon):
    def run(first_line):
        daemon.write("big.csv", first_line + "".join(f"\nrow {n}" for n in range(119)) + "\n")
        record = daemon.run(WORD_COUNT, "words")
        return worked(record), record["output_data"]

    assert run("one two") == ({"split": 1, "count": 12, "merge": 1}, [240])
    assert planned(daemon, "words") == {"split": (1, 1), "count": (12, 12), "merge": (1, 1)}
    assert run("one two") == ({"split": 0, "count": 0, "merge": 0}, [240])
    assert run("one two three") == ({"split": 1, "count": 1, "merge": 1}, [241])
    assert run("four five six") == ({"split": 1, "count": 1, "merge": 0}, [241])
    daemon.write("big.csv", "other\n")
    assert planned(daemon, "words") == {"split": (1, 0), "count": (0, 0), "merge": (1, 0)}


NESTED = """
[stages.split]
script = '''
test "$size" != "${BROKEN:-}"
for n in $(seq "$size"); do echo $n > "$SWEEPD_OUT/p$n"; done
'''
matrix.size = [1, 3]
outputs = ["p*"]

[stages.scale]
script = 'echo $((by * $(cat "$SWEEPD_IN/split/$part"))) > "$SWEEPD_OUT/n"'
matrix = { size = [1, 3], part = { glob = "p*", after = "split" }, by = [1, 10] }
outputs = ["n"]

[stages.sum]
needs = ["scale"]
script = 'echo $(($(cat "$SWEEPD_IN"/scale/*/n | paste -sd+))) > "$SWEEPD_OUT/output.json"'
matrix.size = [1, 3]
"""


def test_an_axis_has_its_own_values_for_each_item_that_it_is_read_from(daemon):
    record = daemon.run(NESTED, "nested")
    assert worked(record) == {"split": 2, "scale": 8, "sum": 2}
    assert record["output_data"] == [11, 66]


def test_a_failed_split_keeps_its_own_merge_from_running_and_no_other(daemon):
    record = daemon.run(f"env.BROKEN = '1'\n{NESTED}", "broken")
    sums = daemon.get(f"/runs/{record['id']}/items", stage="sum")
    assert record["phase"] == "failed" and record["reason"].startswith("stage split:")
    assert [(item["phase"], item["output"]) for item in sums] == [
        ("cancelled", None),
        ("succeeded", 66),
    ]


def test_a_glob_over_several_items_names_each_ones_folder(daemon):
    text = NESTED.replace("{ size = [1, 3], part", "{ part").replace(
        '/n | paste -sd+))) > "$SWEEPD_OUT/output.json"\'\nmatrix.size = [1, 3]',
        '/n | paste -sd+))) > "$SWEEPD_OUT/output.json"\'',
    )
    record = daemon.run(text, "flat")
    scaled = daemon.get(f"/runs/{record['id']}/items", stage="scale")
    assert [item["params"]["part"] for item in scaled[::2]] == ["0/p1", "1/p1", "1/p2", "1/p3"]
    assert record["output_data"] == [77]


def test_a_csv_that_a_stage_writes_gives_parameters_that_later_stages_share(daemon):
    rows = 'matrix.rows = { csv = "rows.csv", after = "list" }'
    record = daemon.run(
        f"""
        script = 'cp "$SWEEPD_IN/double/x" "$SWEEPD_OUT/output.json"'
        needs = ["double"]
        {rows}
        [stages.list]
        script = 'printf "x,y\\n1,a\\n2,b\\n" > "$SWEEPD_OUT/rows.csv"'
        outputs = ["rows.csv"]
        [stages.double]
        script = 'echo $((2 * x)) > "$SWEEPD_OUT/x"'
        outputs = ["x"]
        {rows}
        """,
        "csv",
    )
    assert record["output_data"] == [2, 4]
    workloads = daemon.get(f"/runs/{record['id']}/results", stage="double")["workloads"]
    assert [each["params"] for each in workloads] == [{"x": "1", "y": "a"}, {"x": "2", "y": "b"}]


def test_a_retry_keeps_successes_but_merges_again_with_what_was_missing(daemon):
    first = daemon.run(
        """
        script = 'ls "$SWEEPD_IN/parts" | wc -l > "$SWEEPD_OUT/output.json"'
        needs = ["parts"]
        [stages.parts]
        script = 'test "$n" != 2 -o -e mended; touch "$SWEEPD_OUT/done"'
        matrix.n = [1, 2, 3]
        outputs = ["done"]
        min_successes = 2
        """,
        "retried",
    )
    daemon.write("mended", "")
    second = daemon.wait(daemon.post(f"/runs/{first['id']}/retry")["id"])
    third = daemon.wait(daemon.post(f"/runs/{second['id']}/retry")["id"])
    assert [each["output_data"] for each in (first, second, third)] == [[2], [3], [3]]
    assert (worked(second), worked(third)) == ({"parts": 1, "main": 1}, {"parts": 0, "main": 0})


def test_a_result_does_not_stand_if_an_item_wrote_in_the_files_that_items_share(daemon):
    record = daemon.run(
        """
        script = 'rm -f "$SWEEPD_IN/data/file"'
        needs = ["data"]
        matrix.n = [1, 2]
        [stages.data]
        script = 'echo x > "$SWEEPD_OUT/file"'
        outputs = ["file"]
        """,
        "writer",
    )
    assert record["phase"] == "failed" and "wrote in $SWEEPD_IN" in record["reason"]


def test_a_key_for_a_command_that_is_absent_is_refused(daemon):
    daemon.write("idle.toml", "timeout = 5\n[stages.a]\nscript = 'true'")
    said = daemon.cli("check", "idle.toml", status=2).stderr
    assert "idle.toml: timeout: is for the top-level command" in said


@pytest.mark.parametrize(
    ("spared", "reason"),
    [
        (1, "stage b: 1 of 1 items failed: [0] exit code 4"),
        (
            0,
            "stage b: 1 of 1 items were cancelled; "
            "stage a: 2 of 2 items failed, which is allowed: [0-1] exit code 3",
        ),
    ],
)
def test_a_reason_gives_each_cause_under_its_own_stage(daemon, spared, reason):
    record = daemon.run(
        f"""
        [stages.a]
        script = 'test "$n" = {spared} || exit 3'
        matrix.n = [1, 2]
        min_successes = 0
        [stages.b]
        needs = ["a"]
        script = 'exit 4'
        """,
        "causes",
    )
    assert record["reason"] == reason
