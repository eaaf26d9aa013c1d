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


@pytest.mark.parametrize("writer", ["run", "shell"])
def test_a_result_does_not_stand_if_another_changed_what_it_read(daemon, commits, writer):
    commits.add(10)
    gate, began = daemon.write("gate", ""), daemon.folder / "began"
    harmless = daemon.run(sweep(daemon), "harmless")
    wait = f'touch {began}; while [ -e {gate} ]; do sleep .02; done; cp "$(cat home)/made" made'
    reader = daemon.submit(sweep(daemon, wait))
    wait_for(began.exists)
    assert not daemon.run(sweep(daemon), "harmless")["warnings"]
    write = 'echo 99 > "$(cat home)/made"'
    if writer == "shell":
        daemon.cli("shell", harmless["id"], 0, "--", "sh", "-c", write)
    else:
        other = daemon.submit(sweep(daemon, write), "writer")
        wait_for(lambda: daemon.get(f"/runs/{other}")["warnings"])
    gate.unlink()
    ended = daemon.wait(reader)
    assert (ended["phase"], daemon.item_log(reader)) == ("succeeded", b"cost=10\n")
    assert "written to while runs shared it" in " ".join(ended["warnings"])
    if writer == "run":
        assert daemon.wait(other)["phase"] == "succeeded"


def test_git_shows_a_run_its_own_commit_in_a_build_kept_from_another(daemon, commits):
    text = sweep(daemon, "git rev-parse HEAD; git describe --tags --always; git status -suno")
    first = commits.add(10)[0]
    daemon.run(text)
    reverted = commits.add(20, 10)[1]
    commits.git("tag", "v2")
    log = daemon.item_log(daemon.run(text)["id"]).decode()
    assert (built(daemon), log.split()) == ([first], [reverted, "v2", "cost=10"])


@pytest.mark.parametrize("source", ["", "source.git = '../repo'"])
def test_an_edit_to_a_file_of_the_sweeps_folder_is_built(daemon, commits, source):
    commits.add(10)
    text = f"""
        {source}
        script = 'cat "$SWEEPD_BUILT/out"'
        steps.build = '''
        echo x >> {daemon.folder}/built
        tr a-z A-Z < "$SWEEPD_SWEEP_DIR/in.txt" > "$SWEEPD_BUILT/out"
        '''
    """
    logs = []
    for content in ("one", "two", "one"):
        daemon.write("project/in.txt", content)
        logs.append(daemon.item_log(daemon.run(text, "project/sweep")["id"]))
    assert (logs, len(built(daemon))) == ([b"ONE", b"TWO", b"ONE"], 2)


def test_a_build_whose_files_in_the_folder_were_overwritten_is_made_again(daemon):
    text = f"""
        script = "cat program"
        steps.build = 'echo x >> {daemon.folder}/built; echo "$SWEEPD_BUILD" > program'
    """
    runs = [daemon.run(text, "project/sweep", build=build) for build in "aaba"]
    assert b"".join(daemon.item_log(run["id"]) for run in runs).split() == b"a a b a".split()
    assert len(built(daemon)) == 3


def compiler(daemon, version):
    """Returns the environment in which it is found."""
    daemon.write("tools/compile", f"#!/bin/sh\necho {version}").chmod(0o755)
    return {"PATH": f"{daemon.folder}/tools:/usr/bin:/bin"}


def test_a_new_compiler_makes_a_new_build(daemon, commits):
    commits.add(10)
    text = sweep(daemon).replace("cp cost made", "compile > made")
    text = text.replace('"repo"', '"../repo"')
    runs = [daemon.run(text, "project/sweep", env=compiler(daemon, n)) for n in (1, 1, 2)]
    assert [daemon.item_log(run["id"]) for run in runs] == [b"cost=1\n", b"cost=1\n", b"cost=2\n"]
    assert len(built(daemon)) == 2


def test_builds_from_two_toolchains_are_not_compared(daemon, commits):
    base, head = commits.add(10, 11)
    upgrade = f"compile > made; echo '# newer' >> {daemon.folder}/tools/compile"
    text = sweep(daemon).replace("cp cost made", upgrade).replace('"repo"', '"../repo"')
    options = {"mode": "compare", "base": base, "build": head, "env": compiler(daemon, 1)}
    run = daemon.run(text, "project/sweep", **options)
    assert (run["phase"], run["answer"]) == ("failed", None)
    assert "compile changed during this run" in run["reason"]


@pytest.mark.parametrize(
    ("line", "script"), [('image = "app:${{ build }}"', ""), ("", "push app:$SWEEPD_BUILD")]
)
def test_a_build_that_is_known_by_its_commit_is_made_for_each(daemon, commits, line, script):
    (commits.path / "push.sh").write_text(script)
    commits.git("add", "push.sh")
    ids = commits.add(10, 10)
    for commit in ids:
        assert daemon.run(line + sweep(daemon), build=commit)["phase"] == "succeeded"
    assert built(daemon) == ids


def test_bisect_passes_over_a_commit_that_does_not_build(daemon, commits):
    ids = commits.add(10, "broken", "10.0", 30, "30.0")
    text = sweep(daemon).replace("cp cost", "grep -qv broken cost; cp cost")
    assert daemon.run(text, mode="bisect", base=ids[0], build=ids[4])["answer"]["culprit"] == ids[3]
    failed = daemon.run(text, build=ids[1])
    assert (failed["phase"], failed["reason"][:25]) == ("failed", "build failed: exit code 1")


@pytest.mark.parametrize(("name", "phase"), [("bench.sh", "failed"), ("out.log", "succeeded")])
def test_builds_from_before_and_after_an_edit_are_not_compared(daemon, name, phase):
    daemon.write("project/bench.sh", "echo cost=1\n")
    daemon.run("script = 'true'\nsteps.build = 'true'", "project/sweep")
    daemon.write("project/out.log", "")  # as the shell does for `> out.log`
    text = f"""
        script = 'sh bench.sh'
        steps.build = 'echo "# edited" >> "$SWEEPD_SWEEP_DIR/{name}"'
        metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower" }}
    """
    run = daemon.run(text, "project/sweep", mode="compare", base="a", build="b")
    assert run["phase"] == phase
    assert ("bench.sh changed during this run" in run["reason"]) == (phase == "failed")
