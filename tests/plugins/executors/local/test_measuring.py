import os
import sys

import pytest

from sweepd.plugin import Refused
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.local import LocalConfig, LocalSettings
from sweepd_plugins.executors.local.host import one_cpu_per_core

SIDES = [{"env": {"me": "a", "other": "b"}}, {"env": {"me": "b", "other": "a"}}]
MEET = 'touch "$me.here"; until [ -e "$other.here" ]; do sleep 0.01; done'
CPUS = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status"
SPIN = f"{sys.executable} -Sc 'import time\nwhile time.process_time() < 0.2: pass'"


def test_the_sides_of_a_duet_run_at_once_on_one_core_with_their_own_files(local):
    script = f'{MEET}; {CPUS}; echo "$TMPDIR"; echo $me >"$SWEEPD_OUT/who"'
    results = local.run(SIDES, duet=True, script=script, timeout=60)
    (core, tmp), (other_core, other_tmp) = (log_of(result).split() for result in results)
    assert core == other_core and core.isdigit() and tmp != other_tmp
    assert [(result.outputs / "who").read_text() for result in results] == ["a\n", "b\n"]


def test_only_the_commands_of_a_duet_overlap(local):
    local.run(
        SIDES,
        duet=True,
        before="sleep 0.1; echo before $me >>order",
        script=f"{MEET}; [ $me = a ] || sleep 0.3; echo command >>order",
        after="echo after $me >>order",
    )
    order = ["before a", "before b", "command", "command", "after a", "after b"]
    assert (local.folder / "order").read_text().splitlines() == order


def test_the_first_pair_also_runs_alone_from_a_fresh_start(local):
    (result,) = local.run(
        [{"env": {"SWEEPD_REPETITION": "0"}}],
        duet=True,
        measures=["cpu_wait"],
        before='mkdir "$TMPDIR/ready"',
        script='rmdir "$TMPDIR/ready"; echo x | tee -a "$SWEEPD_OUT/runs"; touch "$TMPDIR/ready"',
    )
    assert (result.outcome, log_of(result), result.measured) == ("succeeded", b"x\nx\n", (2, 4))
    assert (result.outputs / "runs").read_text() == "x\n"
    assert result.measures["solo.wall_time"] > 0 and "cpu_wait" not in result.measures


@pytest.mark.parametrize("fault", [{"before": "[ $me = b ]"}, {"script": "[ $me = b ]"}])
def test_a_side_that_fails_does_not_hold_the_other_up(local, fault):
    sides = [{"env": {**side["env"], "SWEEPD_REPETITION": "0"}} for side in SIDES]
    results = local.run(sides, duet=True, **{"script": "true", **fault})
    assert [result.outcome for result in results] == ["failed", "succeeded"]


def test_a_cancel_ends_the_side_that_waits_too(local):
    launch = local.prepare(SIDES, duet=True, script="true", before="echo in; sleep 99")
    launch.submit()
    launch.poll_until(lambda: launch.log(0))
    launch.cancel([0])
    assert [result.outcome for result in launch.finish()] == ["cancelled"] * 2


def test_waiting_for_a_cpu_is_told_from_sleeping_also_below_a_shell(local):
    crowded, asleep = local.run(
        [{"argv": ["sh", "-c", f"{SPIN} & {SPIN}; wait"]}, {"argv": ["sleep", "1"]}],
        settings=LocalSettings(cpus=str(min(os.sched_getaffinity(0)))),
        measures=["cpu_wait", "steal"],
    )
    assert crowded.measures["cpu_wait"] > 0.1 and crowded.measures["steal"] >= 0
    assert asleep.measures["cpu_wait"] < asleep.wall_time - 0.9


def test_discard_output_drops_the_standard_output_of_the_command_alone(local):
    script = "echo out; echo err >&2; [ /dev/stdout -ef /dev/null ]"
    (result,) = local.run([{}], script=script, before="echo before", discard_output=True)
    assert (result.outcome, log_of(result)) == ("succeeded", b"before\nerr\n")


@pytest.mark.parametrize("config", [LocalConfig(core_per_slot=True)])
def test_each_slot_can_have_a_core_of_its_own(local):
    results = local.run(SIDES[:1], SIDES[1:], script=f"{MEET}; {CPUS}")
    cores = {int(log_of(result)) for result in results}
    assert cores <= set(one_cpu_per_core(os.sched_getaffinity(0)))


@pytest.mark.parametrize("config", [LocalConfig(core_per_slot=True, slots=9999)])
def test_more_slots_than_cores_are_refused(local):
    with pytest.raises(Refused, match="lower `slots`"):
        local.run([{}], script="true")


def test_two_threads_of_a_core_count_as_one(tmp_path):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(siblings)
    assert one_cpu_per_core(range(4), tmp_path) == [1, 0]
    assert one_cpu_per_core([0, 2, 3], tmp_path) == [3, 0]


def test_peak_memory_is_the_commands_own_or_absent(local):
    tasks = [{"argv": ["true"]}, {"argv": [sys.executable, "-Sc", "b'x' * 80_000_000"]}]
    small, large = local.run(tasks)
    assert small.max_rss is None and 80e6 < large.max_rss < 100e6
    small, large = local.run(tasks, measures=["max_rss"])
    assert 0 < small.max_rss < 4e6 and 80e6 < large.max_rss < 100e6


def test_a_command_whose_memory_is_wanted_ends_like_any_other(local):
    commands = [["sh", "-c", "exit 7"], ["sleep", "99"], ["absent"], ["sh", "-c", "kill -INT $$"]]
    results = local.run(*([{"argv": argv}] for argv in commands), measures=["max_rss"], timeout=3)
    assert [result.exit_code for result in results] == [7, 143, 127, 130]


def test_a_cached_result_without_the_wanted_memory_is_measured_again(daemon):
    sweep = "command = ['true']\ncache = true\n"
    daemon.run(sweep)
    runs = [daemon.run(sweep + "objective = 'max_rss'") for _ in range(2)]
    assert [run["counts"]["cached"] for run in runs] == [0, 1]
