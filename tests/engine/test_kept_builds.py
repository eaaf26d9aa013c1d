"""`steps.build`, with real git and real processes."""

import pytest

from tests.support.commits import Commits
from tests.support.daemon import wait_for

SWEEP = """
source.git = "repo"
steps.build = '''
git rev-parse HEAD >> {log}
cp cost made; echo "$PWD" > home; echo tool > "$SWEEPD_BUILT/tool"
'''
script = '''
{script}
echo "cost=$(cat made)"
'''
metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower" }}
"""


@pytest.fixture
def commits(daemon):
    return Commits(daemon.folder)


def sweep(daemon, script=""):
    return SWEEP.format(log=daemon.folder / "built", script=script)


def built(daemon):
    return (daemon.folder / "built").read_text().split()


def test_runs_of_every_kind_share_builds(daemon, commits):
    ids = commits.add(10, 11, 12, 30, 31)
    together = [daemon.submit(sweep(daemon), name, build=ids[0]) for name in "ab"]
    assert {daemon.wait(run)["phase"] for run in together} == {"succeeded"}
    ends = {"base": ids[0], "build": ids[4]}
    assert daemon.run(sweep(daemon), mode="compare", **ends)["answer"]["verdict"] == "worse"
    assert built(daemon) == [ids[0], ids[4]]
    assert daemon.run(sweep(daemon), mode="bisect", **ends)["answer"]["culprit"] == ids[3]
    assert len(set(built(daemon))) == len(built(daemon))
    before = built(daemon)
    again = daemon.run(sweep(daemon), build=commits.add(10)[0])  # the first one's files
    assert (built(daemon), daemon.item_log(again["id"])) == (before, b"cost=10\n")
    assert len({len(str(path)) for path in (daemon.state / "builds").iterdir()}) == 1


@pytest.mark.parametrize(
    ("write", "builds"),
    [
        ("echo x >> cost; touch left", 1),
        ('echo x >> "$SWEEPD_BUILT/tool"', 1),
        ('touch "$(cat home)/left"', 1),
        ('echo x >> "$(cat home)/cost"', 2),
    ],
)
def test_what_one_run_writes_does_not_reach_the_next(daemon, commits, write, builds):
    commits.add(10)
    look = (
        'cat cost "$(cat home)/cost" "$SWEEPD_BUILT/tool"; ls . "$(cat home)" | grep -c left || :'
    )
    runs = [daemon.run(sweep(daemon, f"{look}; {write}")) for _ in range(2)]
    assert [daemon.item_log(run["id"]) for run in runs] == [b"1010tool\n0\ncost=10\n"] * 2
    assert len(built(daemon)) == builds


def test_runs_that_use_a_build_at_once_are_told_if_it_was_written_to(daemon, commits):
    commits.add(10)
    gate = daemon.folder / "gate"
    reader = daemon.submit(sweep(daemon, f"touch {gate}; while [ -e {gate} ]; do sleep .02; done"))
    wait_for(gate.exists)
    assert not daemon.run(sweep(daemon), "harmless")["warnings"]
    writer = daemon.run(sweep(daemon, 'touch "$(cat home)/left"'), "writer")
    gate.unlink()
    for run in (writer, daemon.wait(reader)):
        assert "one of the two wrote left there" in " ".join(run["warnings"])


def test_git_shows_a_run_its_own_commit_in_a_build_kept_from_another(daemon, commits):
    text = sweep(daemon, "git rev-parse HEAD; git describe --tags --always; git status -suno")
    first = commits.add(10)[0]
    daemon.run(text)
    reverted = commits.add(20, 10)[1]
    commits.git("tag", "v2")
    log = daemon.item_log(daemon.run(text)["id"]).decode()
    assert (built(daemon), log.split()) == ([first], [reverted, "v2", "cost=10"])


def test_without_a_source_the_inputs_stand_for_it(daemon):
    text = """
        script = 'cat "$SWEEPD_BUILT/out"'
        inputs = ["in.txt"]
        steps.build = 'echo x >> built; tr a-z A-Z < in.txt > "$SWEEPD_BUILT/out"'
    """
    logs = []
    for content in ("one", "two", "one"):
        daemon.write("in.txt", content)
        logs.append(daemon.item_log(daemon.run(text)["id"]))
    assert (logs, len(built(daemon))) == ([b"ONE", b"TWO", b"ONE"], 2)


def test_a_build_that_may_be_stale_says_so_and_rebuilding_reuses_no_result(daemon):
    text = """
        script = 'cat "$SWEEPD_BUILT/tool"'
        cache = true
        matrix.file = ["data"]
        inputs = ["${{ file }}"]
        steps.build = 'cp tool "$SWEEPD_BUILT"'
    """
    daemon.write("data", "")
    daemon.write("tool", "old")
    daemon.run(text)
    daemon.write("tool", "new")
    assert "cannot tell if it is out of date" in " ".join(daemon.run(text)["warnings"])
    runs = [daemon.run(text, rebuild=True), daemon.run(text)]
    assert [daemon.item_log(run["id"]) for run in runs] == [b"new", b"new"]


def test_bisect_passes_over_a_commit_that_does_not_build(daemon, commits):
    ids = commits.add(10, "broken", "10.0", 30, "30.0")
    text = sweep(daemon).replace("cp cost", "grep -qv broken cost; cp cost")
    assert daemon.run(text, mode="bisect", base=ids[0], build=ids[4])["answer"]["culprit"] == ids[3]
    failed = daemon.run(text, build=ids[1])
    assert (failed["phase"], failed["reason"][:25]) == ("failed", "build failed: exit code 1")
