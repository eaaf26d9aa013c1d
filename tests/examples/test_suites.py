import subprocess

import pytest

from tests.support.needs import need_program


@pytest.mark.parametrize(
    ("harness", "program", "slowed"), [("pytest", "git", "test_longest"), ("go", "go", "Longest")]
)
def test_compare_needs_no_file_and_names_the_slowed_benchmark(example, harness, program, slowed):
    need_program(program)
    daemon = example(f"{harness}-suite")
    tried = subprocess.run(
        ["./try.sh"], cwd=daemon.folder, env=daemon.env, capture_output=True, text=True
    )
    assert tried.returncode == 3, tried.stdout + tried.stderr
    assert f"found {harness} benchmarks in " in tried.stderr and slowed in tried.stdout
    run = daemon.get("/runs/last")
    worse = [each for each in run["answer"]["comparisons"] if each["verdict"] == "worse"]
    assert run["sweep"] == "words" and any(slowed in each["params"]["benchmark"] for each in worse)

    daemon.cli("init", cwd=daemon.folder / "words")
    planned = daemon.cli("plan", cwd=daemon.folder / "words")
    assert "found" not in planned.stderr
