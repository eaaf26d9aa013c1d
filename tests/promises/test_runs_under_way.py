"""A release is stopped at each point of a run with builds and setups. Today's code ends the run.

Every script notes its start in a file named after the run, so a step that is repeated, left out
or run out of turn shows there.
"""

import sys
from collections import Counter
from dataclasses import dataclass

import pytest

from tests.promises.past import lines_of
from tests.promises.versions import AnyVersion
from tests.support.commits import Commits
from tests.support.daemon import wait_for
from tests.support.profiled import path_with_py_spy
from tests.support.releases import RELEASES

# The first release had no `build` step and no profiles.
pytestmark = pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda c: c[:7])

# `note WORDS` records its words. The first script to note the words in $hold waits for the gate.
NOTE = """
note() {
  echo "$*" >> "$home/$name.notes"
  echo "before $*"
  if [ "$*" = "$hold" ] && mkdir "$home/$name.held" 2>/dev/null; then
    until [ -e "$home/gate" ]; do sleep 0.2; done
  fi
  echo "after $*"
}
"""
FANNED_OUT = """
script = '''
. "$home/note.sh"; note item "$opt" "$scale" "$chunk"
echo "$(cat "$SWEEPD_BUILT/program") $(cat loaded) $(cat "$chunk")" > "$SWEEPD_OUT/result"
'''
outputs = ["result"]
parallelism = 1
source = { git = "repo", branch = "main" }
matrix.opt = ["O1", "O2"]
matrix.scale = [10, 20]
matrix.chunk = { glob = "chunks/*", after = "build" }
[steps]
build_while_measuring = true
build_for = ["opt"]
build = '''
mkdir chunks; echo first > chunks/a
. "$home/note.sh"; note build "$opt"
echo second > chunks/b; echo "built-$opt" > "$SWEEPD_BUILT/program"
'''
setup_for = ["scale"]
setup = 'echo "loaded-$scale" > loaded; . "$home/note.sh"; note setup "$opt" "$scale"'
teardown = '''
. "$home/note.sh"; note teardown "$opt" "$scale"
cat "$SWEEPD_OUTPUTS"/*/result >> "$home/$name.merged"
'''
"""
HOLDS = {
    "first-build": "build O1",
    "second-build": "build O2",
    "first-setup": "setup O1 10",
    "later-setup": "setup O2 20",
    "items": "item O1 20 chunks/a",
    "before-teardown": "item O2 20 chunks/b",
    "teardown": "teardown O1 10",
}
COMPARED = """
script = '''
. "$home/note.sh"
cost=$(cat "$SWEEPD_BUILT/cost")
case ${SWEEPD_PROFILE:+profiled} in
  profiled) note profiled "$cost"; "$python" -IS "$home/work.py" ;;
  *) note item "$cost" ;;
esac
echo "cost=$cost"
'''
source = { git = "repo", branch = "main" }
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
profiler = "py-spy"
[steps]
build_while_measuring = true
build = 'cp cost "$SWEEPD_BUILT"; . "$home/note.sh"; note build "$(cat cost)"'
setup = '. "$home/note.sh"; note setup "$(cat cost)"'
teardown = '. "$home/note.sh"; note teardown "$(cat cost)"'
"""
WORK = """
import time
def spin():
    while time.process_time() < 0.4:
        pass
spin()
"""
COMPARISON_HOLDS = {"compared-build": "build 200", "compared-items": "item 200"}


@dataclass
class Resumed:
    daemon: AnyVersion
    runs: dict

    def ended(self, name):
        record = self.daemon.wait(self.runs[name])
        assert record["phase"] == "succeeded", record["reason"]
        return record["id"], lines_of(self.daemon.folder / f"{name}.notes")


def begin(daemon, text, name, hold, **options):
    values = {"home": daemon.folder, "name": name, "hold": hold, "python": sys.executable}
    lines = "".join(f"vars.{key} = '{value}'\n" for key, value in values.items())
    return daemon.submit(lines + text, name, **options)


@pytest.fixture(scope="module")
def resumed(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("under-way")
    with AnyVersion(folder, "executors.local.slots = 16", {"PATH": path_with_py_spy()}) as daemon:
        try:
            daemon.python = release.python
            daemon.start()
            daemon.write("note.sh", NOTE)
            daemon.write("work.py", WORK)
            base, head = Commits(folder).add(100, 200)
            pair = {"mode": "compare", "base": base, "build": head}
            runs = {name: begin(daemon, FANNED_OUT, name, hold) for name, hold in HOLDS.items()}
            for name, hold in COMPARISON_HOLDS.items():
                runs[name] = begin(daemon, COMPARED, name, hold, **pair)
            profiled = f"compare = {{ profile = true, profile_time = 1 }}\n{COMPARED}"
            runs["profile"] = begin(daemon, profiled, "profile", "profiled 200", **pair)
            for name in runs:
                wait_for((folder / f"{name}.held").exists, f"the run {name} to be held")
            daemon.stop()
            daemon.python = sys.executable
            daemon.start()
            for run in runs.values():
                assert daemon.get(f"/runs/{run}")["phase"] in ("initializing", "running")
            (folder / "gate").touch()
            yield Resumed(daemon, runs)
        finally:
            (folder / "gate").touch()


@pytest.mark.parametrize("name", HOLDS)
def test_builds_setups_and_a_late_axis_carry_on_and_nothing_is_repeated(resumed, name):
    daemon, (run, notes) = resumed.daemon, resumed.ended(name)
    setups = [f"{opt} {scale}" for opt in ("O1", "O2") for scale in (10, 20)]
    assert sorted(notes[:2]) == ["build O1", "build O2"]
    assert len(notes) == 2 + 4 * len(setups)
    for values in setups:
        assert [note for note in notes if values in note] == [
            f"setup {values}",
            f"item {values} chunks/a",
            f"item {values} chunks/b",
            f"teardown {values}",
        ]

    results = set()
    for item in daemon.items(run):
        opt, scale, chunk = (item["params"][key] for key in ("opt", "scale", "chunk"))
        content = {"chunks/a": "first", "chunks/b": "second"}[chunk]
        result = daemon.get(f"/runs/{run}/items/{item['index']}/outputs/result").decode()
        assert result == f"built-{opt} loaded-{scale} {content}\n"
        assert len(item["attempts"]) == 1
        results.add(result.strip())
    assert len(results) == 8
    assert set(lines_of(daemon.folder / f"{name}.merged")) == results

    steps = daemon.get(f"/runs/{run}/steps")
    assert Counter(step["kind"] for step in steps) == {"build": 2, "setup": 4, "teardown": 4}
    for step in steps:
        words = " ".join([step["kind"], *map(str, step["params"].values())])
        log = daemon.get(f"/runs/{run}/steps/{step['number']}/log").decode()
        assert log == f"before {words}\nafter {words}\n"


@pytest.mark.parametrize("name", [*COMPARISON_HOLDS, "profile"])
def test_a_comparison_keeps_its_builds_and_reaches_its_verdict(resumed, name):
    run, notes = resumed.ended(name)
    steps = [note for note in notes if not note.startswith(("item", "profiled"))]
    kinds = ("build", "setup", "teardown")
    assert sorted(steps) == [f"{kind} {cost}" for kind in kinds for cost in (100, 200)]
    assert all(note.startswith("teardown") for note in notes[-2:])
    items = resumed.daemon.items(run)
    assert [len(item["attempts"]) for item in items] == [1] * (len(notes) - len(steps))
    assert notes.count("item 100") == notes.count("item 200")
    assert resumed.daemon.json("results", run)["verdict"] == "worse"


def test_a_profile_counts_the_pairs_from_before_and_after(resumed):
    run, notes = resumed.ended("profile")
    profile = resumed.daemon.json("results", run)["profile"]
    assert profile["error"] is None
    assert profile["pairs"] == notes.count("profiled 100") == notes.count("profiled 200") >= 3
    assert "spin" in {function["name"] for function in profile["functions"]}
