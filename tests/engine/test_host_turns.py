import pytest

from sweepd.engine.runs.steps.host_turns import HostTurns, HostUse


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_build_waits_in_a_run_s_gap_between_batches_but_not_after_its_end(has_ended):
    turns = HostTurns()
    turns.begin_pass(HostUse(runs={1}), 0)
    assert not turns.take_build_turn(2, is_quiet=True)
    turns.begin_pass(HostUse(runs={1}, measuring={1}), 0.1)
    turns.begin_pass(HostUse(runs={2} if has_ended else {1, 2}), 0.2)
    assert bool(turns.take_build_turn(2, is_quiet=True)) != has_ended
