"""Whatever `gc` deletes, a run that stays can show how its build was made."""

import pytest

SWEEP = "command = ['true']\nsteps.build = 'echo compiling'"
# Away from the daemon's log, since the files of a sweep's folder are in its build's key.
PATH = "project/sweep"


def build_of(service, run):
    [step] = service.get(f"/runs/{run}/steps")
    return step["reused_from"], service.get(f"/runs/{run}/steps/build/log")


@pytest.mark.parametrize("limit", ["max_age", "max_run_age"])
def test_a_run_has_the_log_of_its_build_after_gc(service, limit):
    maker, borrower = (service.run(SWEEP, PATH)["id"] for _ in range(2))
    assert service.post("/gc", {limit: 0, "keep_runs": 1})["dropped_builds"] == 0
    assert build_of(service, borrower) == (maker, b"compiling\n")

    everything = {limit: 0, "keep_runs": 0}
    assert service.post("/gc", everything | {"dry_run": True})["dropped_builds"] == 1
    assert list(service.state.glob("builds/*"))
    assert service.post("/gc", everything)["dropped_builds"] == 1
    assert not list(service.state.glob("builds/*"))
    assert build_of(service, service.run(SWEEP, PATH)["id"]) == (None, b"compiling\n")
