import pytest

from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.runs.scheduler import ItemPicker
from sweepd.engine.runs.stage import KeysInFlight
from sweepd.store import attempts
from tests.support.simulation.forge import MemoryForge
from tests.support.simulation.ordeal import SWEEPS, ordeal
from tests.support.simulation.watched_ordeals import history_checks, pull_requests, triggers


def test_a_crash_at_each_commit_and_backend_call_in_turn(tmp_path):
    sweeps = [each for each in SWEEPS if "cached" in each[0] or "setup_for" in each[0]]
    moments = ordeal(tmp_path / "whole", 1, rate=0, sweeps=sweeps).moments
    assert moments > 100
    for moment in range(1, moments + 1):
        ordeal(tmp_path / str(moment), 1, rate=0, crash_at=moment, sweeps=sweeps)


@pytest.mark.parametrize("seed", range(25))
def test_crashes_with_lost_doubled_and_late_replies(tmp_path, seed):
    assert ordeal(tmp_path, seed).counts["crashes"]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(attempts, "save"), (KeysInFlight, "__contains__"), (ItemPicker, "_first_held")],
)
def test_the_checks_catch_a_broken_engine(tmp_path, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: None)
    sweeps = [each for each in SWEEPS if "cached" in each[0] or "locks" in each[0]]
    with pytest.raises(AssertionError):
        for seed in range(5):
            ordeal(tmp_path / str(seed), seed, rate=0.02, sweeps=[*sweeps, sweeps[0]])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("watched", [triggers, history_checks, pull_requests])
def test_crashes_lose_and_repeat_nothing_that_a_watched_sweep_does(tmp_path, watched, seed):
    assert watched(tmp_path, seed, rate=0.05).counts["crashes"]


@pytest.mark.parametrize(
    ("watched", "owner", "name"),
    [
        (triggers, Outbox, "announce"),
        (pull_requests, MemoryForge, "comments"),
    ],
)
def test_the_checks_of_watched_sweeps_catch_a_broken_engine(
    tmp_path, monkeypatch, watched, owner, name
):
    monkeypatch.setattr(owner, name, lambda *_: [])
    with pytest.raises(AssertionError):
        for seed in range(20):
            watched(tmp_path / str(seed), seed, rate=0.1)
