"""Sharing the real local executor. tests/simulation has the rest of scheduling."""

import pytest

from tests.support.daemon import wait_for


@pytest.mark.parametrize("keys", ["", "locks = ['disk-${{ n }}']"])
def test_others_fill_the_slots(daemon, keys):
    meet = "script = 'touch $n; until [ -e 1 -a -e 2 ]; do sleep .02; done'\ntimeout = 60\n"
    assert daemon.run(f"{meet}{keys}\nmatrix.n = [1, 2]")["phase"] == "succeeded"


def test_a_small_run_is_not_starved_by_a_large_one_that_turns_slow(daemon):
    large = daemon.submit(
        "script = '[ $n -lt 300 ] || sleep 1'\nmatrix.n.range = [1, 50000]", "large"
    )
    wait_for(lambda: daemon.get(f"/runs/{large}")["counts"]["succeeded"] >= 299)
    assert daemon.run("command = ['true']\nmatrix.n = [1, 2, 3]")["phase"] == "succeeded"
    assert daemon.get(f"/runs/{large}")["counts"]["succeeded"] < 400
