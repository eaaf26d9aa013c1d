"""Who runs when. Items write their own starts and ends, so overlap is seen and not timed."""

import itertools

import pytest

from tests.support.daemon import wait_for

TRACED = 'script = \'echo "+$who" >> trace; sleep 0.15; echo "-$who" >> trace\'\n'


def trace(daemon):
    return (daemon.folder / "trace").read_text().split()


def most_at_once(events):
    return max(itertools.accumulate(1 if event[0] == "+" else -1 for event in events))


@pytest.mark.parametrize(
    "keys",
    [
        "matrix.who = [1, 2, 3]\nparallelism = 1",
        "candidates.who = [1, 2, 3]",
        "vars.who = 1\nrepetitions = 3",
        "matrix.who = [1, 2, 3]\nlocks = ['disk']",
    ],
)
def test_these_run_one_at_a_time(daemon, keys):
    daemon.run(TRACED + keys)
    assert (len(trace(daemon)), most_at_once(trace(daemon))) == (6, 1)


@pytest.mark.parametrize("keys", ["", "locks = ['disk-${{ n }}']"])
def test_others_fill_the_slots(daemon, keys):
    meet = "script = 'touch $n; until [ -e 1 -a -e 2 ]; do sleep .02; done'\ntimeout = 60\n"
    assert daemon.run(f"{meet}{keys}\nmatrix.n = [1, 2]")["phase"] == "succeeded"


def test_slots_and_locks_hold_across_runs(daemon):
    locked = [daemon.submit(f"{TRACED}locks = ['db']\nvars.who = 'L'", name) for name in "ab"]
    free = [daemon.submit(f"{TRACED}vars.who = 'F'\nmatrix.n = [1, 2]", name) for name in "cd"]
    assert {daemon.wait(run)["phase"] for run in locked + free} == {"succeeded"}
    assert most_at_once(trace(daemon)) <= 2
    assert most_at_once([event for event in trace(daemon) if event[1] == "L"]) == 1


def test_nothing_runs_beside_an_exclusive_item(daemon):
    crowd = daemon.submit(f"{TRACED}vars.who = 'c'\nmatrix.n.range = [1, 12]", "crowd")
    alone = daemon.submit(
        f"{TRACED}vars.who = 'X'\nexclusive = true\nmatrix.n = [1, 2, 3]", "alone"
    )
    step = TRACED.replace("script", "steps.setup")
    late = daemon.submit(f"{step}vars.who = 's'\ncommand = ['true']", "late")
    assert {daemon.wait(run)["phase"] for run in (crowd, alone, late)} == {"succeeded"}
    events = trace(daemon)
    starts = [at for at, event in enumerate(events) if event == "+X"]
    assert len(starts) == 3
    for at in starts:
        assert events[at + 1] == "-X"
        assert sum(1 if event[0] == "+" else -1 for event in events[:at]) == 0


def test_higher_priority_goes_first(daemon):
    hog = daemon.submit("script = 'until [ -e go ]; do sleep .02; done'\nexclusive = true", "hog")
    wait_for(lambda: daemon.get(f"/runs/{hog}")["counts"]["running"])
    runs = [
        daemon.submit(f"{TRACED}vars.who = {rank}\npriority = {rank}\nlocks = ['one']", f"p{rank}")
        for rank in (1, 3, 2)
    ]
    wait_for(lambda: all(daemon.items(run) for run in runs))
    daemon.write("go", "")
    for run in runs:
        daemon.wait(run)
    assert trace(daemon)[::2] == ["+3", "+2", "+1"]


def test_a_small_run_is_not_starved_by_a_large_one_that_turns_slow(daemon):
    large = daemon.submit(
        "script = '[ $n -lt 300 ] || sleep 1'\nmatrix.n.range = [1, 50000]", "large"
    )
    wait_for(lambda: daemon.get(f"/runs/{large}")["counts"]["succeeded"] >= 299)
    assert daemon.run("command = ['true']\nmatrix.n = [1, 2, 3]")["phase"] == "succeeded"
    assert daemon.get(f"/runs/{large}")["counts"]["succeeded"] < 400


def test_pause_is_a_wait_between_jobs(daemon):
    daemon.run("script = 'date +%s.%N >> trace'\npause = '400ms'\nrepetitions = 3")
    times = [float(text) for text in trace(daemon)]
    assert len(times) == 3
    assert all(later - earlier >= 0.4 for earlier, later in itertools.pairwise(times))
