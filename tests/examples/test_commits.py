import subprocess

import pytest

from tests.support.needs import need_program


@pytest.fixture
def daemon(example):
    need_program("git")
    daemon = example("commits")
    subprocess.run([daemon.folder / "make-repo.sh"], check=True)
    return daemon


def commit_called(subject, daemon):
    argv = ["git", "rev-parse", f":/{subject}"]
    return subprocess.check_output(argv, cwd=daemon.folder / "repo", text=True).strip()


def test_a_harmless_branch_passes_the_gate(daemon):
    answer = daemon.json("compare", "bench.toml", "main", "docs", "--merge-base", "--only=size=100")
    assert answer["verdict"] == "same"
    assert answer["base"] == commit_called("Fix the imports", daemon)


def test_bisect_names_the_commit_that_slowed_the_lookup(daemon):
    answer = daemon.json("bisect", "bench.toml", "v1", "main", "--only=size=100")
    assert answer["culprit"] == commit_called("Favour small keys", daemon)
    assert answer["change"] == pytest.approx(1035 / 674 - 1)
