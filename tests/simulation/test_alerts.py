"""The metrics behind the alerts stay true when a part of a sweep is run, or a run hangs."""

import pytest

from sweepd.engine.reports.summaries import MAX_DURATIONS

NIGHTLY = """
    command = ["check"]
    matrix.db = ["pg", "mysql", "sqlite"]
    metrics.size = { regex = 'size=(\\d+)', better = "lower" }
"""
FAILED = "sweepd_sweep_last_run_failed"
SUCCEEDED = "sweepd_sweep_last_success_timestamp_seconds"


@pytest.fixture
def script():
    def run_command(run, task):
        """A build's name lists the databases that fail, or is the size that they all report."""
        build = task.env.get("SWEEPD_BUILD") or "1"
        return {
            "outcome": "failed" if task.env.get("db", "-") in build else "succeeded",
            "seconds": {"slow": 60, "hung": 10**6}.get(build, 0.01),
            "log": f"size={build if build.isdigit() else 1}{task.env.get('level', '')}".encode(),
        }

    return run_command


def test_a_part_clears_only_the_failures_that_it_ran_and_is_no_success(service):
    service.run(NIGHTLY, build="1")
    succeeded = service.value(SUCCEEDED)
    service.run(NIGHTLY, build="mysql+sqlite")
    for db, failed in [("pg", 1), ("mysql", 1), ("sqlite", 0)]:
        assert service.run(NIGHTLY, build="2", only={"db": [db]})["phase"] == "succeeded"
        assert (service.restart().value(FAILED), service.value(SUCCEEDED)) == (failed, succeeded)
    service.run(NIGHTLY, build="pg", only={"db": ["pg"]})
    assert service.value(FAILED) == 1
    service.run(NIGHTLY, build="3")
    assert service.value(FAILED) == 0 and service.value(SUCCEEDED) > succeeded


def test_only_the_whole_sweep_clears_a_failure_among_stages(service):
    text = f'{NIGHTLY}\n[stages.report]\ncommand = ["report"]\nneeds = ["main"]'
    service.run(text, build="mysql")
    service.run(text, build="1", only={"db": ["mysql"]})
    assert service.value(FAILED) == 1
    service.run(text, build="1")
    assert service.value(FAILED) == 0


def test_a_part_replaces_only_its_own_results(service):
    def sizes():
        return {own["db"]: value for own, value in service.series("sweepd_result", metric="size")}

    service.run(NIGHTLY, build="1")
    service.run(NIGHTLY, build="2", only={"db": ["pg"]})
    assert sizes() == {"pg": 2, "mysql": 1, "sqlite": 1}
    service.run(NIGHTLY, build="mysql", only={"db": ["mysql"]})
    assert sizes() == {"pg": 2, "sqlite": 1}


def test_a_part_of_the_candidates_names_no_leader(service):
    text = f"{NIGHTLY}\ncandidates.level = [1, 2, 3]"
    service.run(text, build="1")
    service.run(text, build="1", only={"level": ["2", "3"]})
    assert [own["level"] for own, _ in service.series("sweepd_best")] == ["1"] * 3


def test_a_hung_run_ages_beside_its_sweeps_usual_time(service):
    text = 'command = ["check"]'
    service.run(text, build="slow")
    service.run(text, build="1")
    assert service.series("sweepd_run_age_seconds") == []
    run = service.submit(text, build="hung")
    service.world.run_until(lambda: service.world.run(run)["counts"]["running"])
    service.world.skip(600)
    service.restart()
    assert service.value("sweepd_run_age_seconds", kind="grid") == pytest.approx(600, abs=20)
    assert service.value("sweepd_sweep_usual_seconds") == pytest.approx(60, abs=20)


def test_a_run_from_the_cache_does_not_set_the_usual_time(service):
    text = 'command = ["check"]\ncache = true'
    for _ in range(MAX_DURATIONS + 1):
        service.run(text, build="slow")
    assert service.value("sweepd_sweep_usual_seconds") == pytest.approx(60, abs=20)
