"""The commands, the Python client and /metrics, for a run with several stages."""

import csv
import json

import pytest

from sweepd.client import Client, NotFound
from sweepd.web.metrics import MAX_STAGE_LABELS
from tests.support.daemon import Daemon, wait_for

PIPELINE = """
[stages.split]
script = '''
mkdir "$SWEEPD_OUT/chunks"; split -l 2 -d -a 1 lines.txt "$SWEEPD_OUT/chunks/"; echo splitting
'''
inputs = ["lines.txt"]
outputs = ["chunks/*"]

[stages.count]
script = 'wc -l < "$SWEEPD_IN/split/$chunk" > "$SWEEPD_OUT/lines"; echo "counting $chunk"'
matrix.chunk = { glob = "chunks/*", after = "split" }
outputs = ["lines"]

[stages.merge]
needs = ["count"]
script = 'cat "$SWEEPD_IN"/count/*/lines > "$SWEEPD_OUT/all"; echo merging'
outputs = ["all"]
"""
FAILING = """
[stages.first]
script = 'echo "no room for $n"; test "$n" = 0'
matrix.n = [0, 1]

[stages.second]
needs = ["first"]
script = 'true'
"""
LOGS = "splitting\ncounting chunks/0\ncounting chunks/1\ncounting chunks/2\nmerging\n"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("stages")).start() as started:
        started.write("lines.txt", "a\nb\nc\nd\ne\n")
        yield started


@pytest.fixture(scope="module")
def run(daemon):
    record = daemon.run(PIPELINE, "pipeline")
    assert record["phase"] == "succeeded", record["reason"]
    return record["id"]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_items_and_show_name_stages(daemon, run):
    rows = [line.split()[:2] for line in daemon.cli("items", run).stdout.splitlines()]
    counted = [["count", "0"], ["count", "1"], ["count", "2"]]
    assert rows == [["stage", "index"], ["split", "0"], *counted, ["merge", "0"]]
    text = daemon.cli("items", run, "--stage", "count", "--format", "csv").stdout
    assert [[row["stage"], row["index"]] for row in csv.DictReader(text.splitlines())] == counted
    shown = daemon.cli("show", run).stdout
    assert "stage    count (on local, after split) succeeded: 3 of 3 succeeded\n" in shown


def test_logs(daemon, run):
    every = daemon.cli("logs", run)
    assert every.stdout == LOGS
    assert "==> item 1 of count chunk=chunks/1" in every.stderr
    assert daemon.cli("logs", run, 0).stdout == "merging\n"
    [entry] = daemon.json("logs", run, 1, "--stage", "count")
    assert entry == {"stage": "count", "index": 1, "log": "counting chunks/1\n"}


def test_logs_follow_a_run_through_its_stages(daemon):
    started = daemon.submit(PIPELINE, "followed")
    assert daemon.cli("logs", started, "--follow").stdout == LOGS


def test_outputs(daemon, run, tmp_path):
    daemon.cli("outputs", run, tmp_path / "all")
    assert files_in(tmp_path / "all") == [
        *(f"count/{n}/lines" for n in range(3)),
        "merge/0/all",
        *(f"split/0/chunks/{n}" for n in range(3)),
    ]
    assert (tmp_path / "all/merge/0/all").read_text().split() == ["2", "2", "1"]
    daemon.cli("outputs", run, tmp_path / "one", "--stage", "count")
    assert files_in(tmp_path / "one") == ["0/lines", "1/lines", "2/lines"]
    clash = daemon.cli("outputs", run, tmp_path / "flat", "--flat", status=2)
    assert "item 0 of count and item 1 of count both have lines" in clash.stderr


def test_outputs_warn_of_an_earlier_export(daemon, run, tmp_path):
    (tmp_path / "count/7").mkdir(parents=True)
    (tmp_path / "count/7/lines").touch()
    assert "did not write (count/7/lines)" in daemon.cli("outputs", run, tmp_path).stderr


def test_results(daemon, run):
    assert len(daemon.json("results", run, "--stage", "count")["workloads"]) == 3
    last = daemon.cli("results", run, "--json")
    assert len(json.loads(last.stdout)["workloads"]) == 1
    assert "stage merge" in last.stderr
    report = daemon.cli("results", run, "--stage", "count", "--format", "junit").stdout
    assert report.count("<testcase") == 3


def test_a_shell_has_what_its_item_got(daemon, run):
    script = 'cat "$SWEEPD_IN/split/$chunk"'
    assert (
        daemon.cli("shell", run, 1, "--stage", "count", "--", "sh", "-c", script).stdout == "c\nd\n"
    )
    assert "wc -l" in daemon.cli("shell", run, 1, "--stage", "count", "--print").stdout


@pytest.mark.parametrize(
    "command", [["items"], ["logs"], ["results"], ["outputs", "nowhere"], ["shell", "0"]]
)
def test_an_unknown_stage_is_refused(daemon, run, command):
    refused = daemon.cli(command[0], run, *command[1:], "--stage", "cuont", status=2)
    assert "has no stage 'cuont'; did you mean 'count'?" in refused.stderr


def test_plan(daemon):
    lines = daemon.cli("plan", daemon.write("planned.toml", FAILING)).stdout.splitlines()
    assert lines[0].split()[:2] == ["stage", "index"]
    assert lines[-3:] == [
        "stage first (on local): 2 items: 0 cached, 2 to run",
        "stage second (on local, after first): 1 items: 0 cached, 1 to run",
        "3 items: 0 cached, 3 to run",
    ]


def test_a_failure_names_its_stage(daemon):
    said = daemon.cli("run", daemon.write("failing.toml", FAILING), status=1).stderr
    assert "the log of item 1 of first n=1 ends" in said
    assert " 1 --stage first` has it all" in said and "| no room for 1" in said
    assert "stage first failed: " in said


def test_a_lone_stage_is_never_named(daemon):
    plain = daemon.write("plain.toml", "script = 'echo item'\nsteps.setup = 'echo step'")
    for command in (["plan", plain], ["run", plain], ["show", "last"], ["items", "last"]):
        done = daemon.cli(*command)
        assert "stage" not in (done.stdout + done.stderr).replace(str(daemon.folder), "")
    assert daemon.cli("logs", "last", "--stage", "setup").stdout == "step\n"


def test_a_stage_with_a_steps_name_is_not_the_step(daemon):
    named = daemon.run("script = 'true'\nstages.setup.script = 'echo stage'", "named")["id"]
    assert daemon.cli("logs", named, "--stage", "setup").stdout == "stage\n"


def test_the_client(daemon, monkeypatch):
    monkeypatch.setenv("SWEEPD_STATE_DIR", str(daemon.state))
    run = Client(config=daemon.config).run(daemon.write("client.toml", PIPELINE)).wait()
    assert [item["stage"] for item in run.items()] == ["split", *["count"] * 3, "merge"]
    assert [item["index"] for item in run.items(stage="count")] == [0, 1, 2]
    assert len(run.results(stage="count")["workloads"]) == 3
    with pytest.raises(NotFound):
        run.results(stage="nowhere")


def test_metrics_have_the_items_of_live_runs_by_stage(daemon):
    text = f"""
    stages.quick = {{ script = 'true', matrix.n = [0, 1] }}
    stages.slow.needs = ["quick"]
    stages.slow.script = 'until test -e {daemon.folder}/go; do sleep 0.05; done'
    """
    held = daemon.submit(text, "held")

    def count(stage, phase):
        return daemon.value("sweepd_stage_items", sweep="held", stage=stage, phase=phase)

    wait_for(lambda: count("slow", "running") == 1)
    assert (count("quick", "succeeded"), count("quick", "running")) == (2, 0)
    daemon.write("go", "")
    daemon.wait(held)
    assert count("slow", "running") is None


def test_metrics_name_a_bounded_number_of_stages(daemon):
    wait = f"script = 'until test -e {daemon.folder}/end; do sleep 0.05; done'"
    later = [f"stages.s{n} = {{ script = 'true', needs = ['main'] }}" for n in range(50)]
    held = [daemon.submit("\n".join([wait, *later]), name) for name in ("older", "newer")]
    wait_for(lambda: all(daemon.get(f"/runs/{run}")["counts"]["total"] == 51 for run in held))
    queued = daemon.series("sweepd_stage_items", phase="queued")
    assert len(queued) == MAX_STAGE_LABELS + 1
    assert daemon.value("sweepd_stage_items", phase="queued", stage="") == 2
    for run in held:
        daemon.post(f"/runs/{run}/cancel")
        daemon.wait(run)
