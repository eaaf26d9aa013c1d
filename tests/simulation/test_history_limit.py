"""A wide batch job keeps its history, or its user is told that it has none."""

import pytest

from sweepd.engine.runs import history_limit

BATCH = "command = ['true']\nmatrix.n.range = [1, {}]"


@pytest.fixture(autouse=True)
def _small_limit(monkeypatch):
    monkeypatch.setattr(history_limit, "MAX_SERIES_OF_A_BATCH", 5)


def test_one_that_is_run_for_a_build_keeps_it(service):
    assert service.run(BATCH.format(6), build="v1")["warnings"] == []
    series = service.get("/sweeps/sweep/history", metric="wall_time")["series"]
    assert len(series) == 6


def test_one_that_outgrows_its_history_warns(service):
    assert service.run(BATCH.format(6))["warnings"] == []
    assert "history.max_series" in service.http.get("/sweeps/sweep/history").json()["error"]
    service.run(BATCH.format(1))
    [warning] = service.run(BATCH.format(6))["warnings"]
    assert "left out of the history" in warning
