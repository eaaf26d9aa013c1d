import subprocess

from tests.support.needs import need_program


def test_the_demo_names_the_commit_and_its_function(example):
    for program in "git", "cc", "perf":
        need_program(program)
    daemon = example("slow-commit")
    story = subprocess.run(
        ["./story.sh"], cwd=daemon.folder, env=daemon.env, capture_output=True, text=True
    )
    assert story.returncode == 0, story.stdout + story.stderr
    change = daemon.get("/sweeps/words/changes")[-1]
    assert change["build_labels"][change["culprit"]]["subject"] == "Use less memory"
    assert change["profile"]["functions"][0]["name"] == "find_entry"
