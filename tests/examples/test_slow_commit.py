import subprocess

from tests.examples.conftest import EXAMPLES
from tests.support.needs import need_program


def test_the_demo_names_the_commit_its_benchmark_and_its_function(example):
    need_program("git")
    daemon = example("slow-commit")
    # The story takes its project from the example beside it, so it runs from where it lies.
    argv = [EXAMPLES / "slow-commit/story.sh", daemon.folder]
    story = subprocess.run(argv, env=daemon.env, capture_output=True, text=True)
    assert story.returncode == 0, story.stdout + story.stderr
    [change] = [each for each in daemon.get("/sweeps/words/changes") if each["profile"]]
    assert change["params"] == {"benchmark": "test_words.py::test_count_stems"}
    assert change["build_labels"][change["culprit"]]["subject"] == "Ignore punctuation"
    assert change["profile"]["functions"][0]["name"] == "strip_marks"
