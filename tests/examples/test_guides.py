"""Each guide's files and commands, read from its page. tests/test_services.py runs the server's."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.forges.gitlab import GitLabStandIn
from tests.support.forges.watching import Watcher
from tests.support.needs import need_program

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sweepd ")]


@pytest.mark.timeout(900)  # with noise, each comparison may use all its pairs
@pytest.mark.parametrize(
    ("page", "harness", "programs", "slowed"),
    [
        ("python.md", "pytest", ["git"], "test_longest"),
        ("go.md", "go", ["go", "perf"], "BenchmarkLongest"),
    ],
)
def test_a_suite_s_guide(example, page, harness, programs, slowed):
    for program in programs:
        need_program(program)
    daemon = example(f"{harness}-suite")
    project = daemon.folder / "words"

    def shell(script, cwd=project):
        return subprocess.run(
            ["sh", "-ec", script], cwd=cwd, env=daemon.env, capture_output=True, text=True
        )

    # The script makes the project, slows it down, and ends with the guide's first command.
    first = blocks(page, "console")[0].splitlines()[0].removeprefix("$ ")
    assert (daemon.folder / "try.sh").read_text().splitlines()[-1] == first
    tried = shell("./try.sh", daemon.folder)
    assert tried.returncode == 3, tried.stdout + tried.stderr
    assert f"found {harness} benchmarks in " in tried.stderr and slowed in tried.stdout
    run = daemon.get("/runs/last")
    worse = [each for each in run["answer"]["comparisons"] if each["verdict"] == "worse"]
    assert run["sweep"] == "words" and any(slowed in each["params"]["benchmark"] for each in worse)

    daemon.cli("init", cwd=project)
    assert "found" not in daemon.cli("plan", cwd=project).stderr
    # The shortest profile keeps the test quick. The profilers' own tests check what one names.
    [settings] = blocks(page, "toml")
    (project / "sweepd.toml").write_text(f'{settings}compare.profile_time = "1s"\n')
    culprit = shell("""
        git update-ref refs/tags/v1.0 main
        git update-ref refs/remotes/origin/main main
        git -c user.name=example -c user.email=example@example.org -c commit.gpgsign=false \
            commit --quiet --all --message "Slow down"
        git rev-parse HEAD
    """).stdout.strip()

    bisect, backfill, history, gate = commands(page)
    daemon.cli(*bisect, cwd=project)
    answer = daemon.get("/runs/last")["answer"]
    assert answer["culprit"] == culprit and answer["profile"]["error"] is None
    daemon.cli(*backfill, cwd=project)
    shown = daemon.cli(*history, cwd=project).stdout
    assert slowed in shown and culprit[:12] in shown
    assert re.search(rf"\|.*{slowed}.*worse", daemon.cli(*gate, cwd=project, status=3).stdout)


def test_the_pipeline_s_guide(tmp_path):
    with Daemon(tmp_path).start() as daemon:
        daemon.write("lines.toml", blocks("stages.md", "toml")[0])
        make_input = blocks("stages.md", "sh")[0].splitlines()[0]
        subprocess.run(["sh", "-c", make_input], cwd=tmp_path, check=True)
        run, outputs = commands("stages.md")
        daemon.cli(*run)
        daemon.cli(*outputs)
        assert (tmp_path / "out/0/all").read_text().split() == ["1000", "1000", "500"]

        daemon.write("big.csv", "edited " + (tmp_path / "big.csv").read_text())
        daemon.cli(*run)
        counts = [stage["counts"] for stage in daemon.get("/runs/last")["stages"]]
        assert [each["succeeded"] - each["cached"] for each in counts] == [1, 1, 0]


def test_the_pull_requests_guide(tmp_path):
    need_program("bwrap")
    need_program("make")
    config, sweep = blocks("pull-requests.md", "toml")[:2]
    with GitLabStandIn(tmp_path / "site") as site, Watcher(tmp_path / "daemon", site) as watcher:
        makefile = "bench: bench.sh\n\tinstall bench.sh bench\n"
        site.commit("main", 1, {"Makefile": makefile, "bench.sh": "#!/bin/sh\n"})
        number, head = site.open_request(files={"bench.sh": "#!/bin/sh\nsleep 0.3\n"})

        # Only the addresses and the token's path differ from the page.
        config = config.replace("https://git.example.com", site.config["url"])
        watcher.configure(config.replace("/etc/sweepd/forge-token", str(site.token_file)))
        sweep = sweep.replace("https://git.example.com/team/engine.git", str(site.commits.path))
        watcher.drop("bench", sweep.replace("team/engine", site.repository))
        watcher.start()

        assert watcher.status(head, "Worse")["state"] == "failed"
        watcher.comment(number, "/sweepd accept")
