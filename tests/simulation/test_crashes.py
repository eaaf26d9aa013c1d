import pytest

from sweepd.engine.runs.live_batch import LiveBatch
from tests.support.simulation.ordeal import SWEEPS, ordeal


def test_a_crash_at_each_commit_and_backend_call_in_turn(tmp_path):
    sweeps = SWEEPS[1:4]
    moments = ordeal(tmp_path / "whole", 1, rate=0, sweeps=sweeps).moments
    assert moments > 100
    for moment in range(1, moments + 1):
        ordeal(tmp_path / str(moment), 1, rate=0, crash_at=moment, sweeps=sweeps)


@pytest.mark.parametrize("seed", range(25))
def test_crashes_with_lost_doubled_and_late_replies(tmp_path, seed):
    assert ordeal(tmp_path, seed).counts["crashes"]


def test_the_checks_catch_an_engine_that_forgets_what_it_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(LiveBatch, "save", lambda self, db: None)
    with pytest.raises(AssertionError):
        for seed in range(5):
            ordeal(tmp_path / str(seed), seed)
