import os

import pytest

from sweepd.plugin import JobEnd, launcher
from tests.support.counting import software_perf, without_perf
from tests.support.daemon import wait_for
from tests.support.launcher import Image, busybox_folder, log_of, make_batch
from tests.support.needs import need_program

MEET = 'touch "$here/$me"; until [ -e "$here/$other" ]; do sleep 0.01; done'
CPUS = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status"
SPIN = 'i=0; while [ $i -lt "$n" ]; do i=$((i + 1)); done'


def duet(image, env=None, **shape):
    common = {"here": str(image.folder), **(env or {})}
    sides = [{"me": "a", "other": "b", "n": "30000"}, {"me": "b", "other": "a", "n": "3"}]
    return make_batch(*({"env": common | side} for side in sides), duet=True, **shape)


def test_the_sides_of_a_duet_share_a_core_and_nothing_else(image):
    batch = duet(
        image,
        before='echo before $me >>"$here/order"',
        script=f'{MEET}; {CPUS}; {SPIN}; echo $own $TMPDIR; echo command >>"$here/order"\n'
        'echo $me >"$SWEEPD_OUT/who"',
        after='echo after $me >>"$here/order"',
        outputs=["who"],
        timeout=60,
    )
    transport = launcher.Transport(on_task=lambda task: f"export own=only{task.position}")
    busy, idle = results = image.run(batch, transport)
    (core, own, tmp), (other_core, other, other_tmp) = (log_of(each).split() for each in results)
    assert core == other_core and core.isdigit() and tmp != other_tmp
    assert (own, other) == (b"only0", b"only1")
    assert [(each.outputs / "who").read_text() for each in results] == ["a\n", "b\n"]
    order = ["before a", "before b", "command", "command", "after a", "after b"]
    assert (image.folder / "order").read_text().splitlines() == order
    assert busy.cpu_time > idle.cpu_time
    assert busy.measures == {"cpu_tick": 0.01 if "busybox" in str(image.path) else 0.001}
    assert not list(image.tmp.iterdir())


def test_the_first_pair_also_runs_alone_from_a_fresh_start(image):
    batch = duet(
        image,
        {"SWEEPD_REPETITION": "0"},
        before='mkdir "$TMPDIR/ready"; sleep 99 &',
        script='rmdir "$TMPDIR/ready"; echo $me | tee -a "$SWEEPD_OUT/runs"; touch "$TMPDIR/ready"',
        after="echo .",
        outputs=["runs"],
    )
    for result, me in zip(image.run(batch), "ab", strict=True):
        assert (log_of(result).decode(), result.measured) == (f"{me}\n.\n" * 2, (4, 6))
        assert (result.outputs / "runs").read_text() == f"{me}\n"
        assert result.measures["solo.wall_time"] >= 0 <= result.measures["solo.cpu_time"]


@pytest.mark.parametrize(
    ("fault", "reasons"),
    [
        ({"before": "[ $me = b ]"}, ["`before`: exit code 1", ""]),
        ({"script": "[ $me = a ] || exit 7"}, ["", "exit code 7"]),
        (
            {"script": "[ $me = a ] || sleep 99", "timeout": 1},
            ["", "the command ran past the timeout of 2s"],
        ),
    ],
)
@pytest.mark.parametrize("image", ["dash"], indirect=True)
def test_a_side_that_fails_does_not_harm_the_other(image, fault, reasons):
    results = image.run(duet(image, **{"script": "true", **fault}))
    assert [result.reason for result in results] == reasons


def test_both_sides_of_a_stopped_duet_end_as_the_job_did(image):
    batch = duet(image, script=f"{MEET}; sleep 99", after="echo after")
    job = image.start(batch)
    wait_for(lambda: (image.folder / "a").exists() and (image.folder / "b").exists())
    job.terminate()
    assert job.wait(60) == 143
    results = image.results(batch, JobEnd("cancelled"))
    assert [(each.outcome, log_of(each)[-6:]) for each in results] == [
        ("cancelled", b"after\n")
    ] * 2


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("image", ["dash"], indirect=True)
def test_a_duet_holds_the_lock_on_its_core(image):
    script = f"! flock -n /sys/devices/system/cpu/cpu$({CPUS}) true"
    assert [each.outcome for each in image.run(duet(image, script=script))] == ["succeeded"] * 2


@pytest.mark.parametrize(
    ("shape", "fix"),
    [({"duet": True}, "add taskset"), ({"measures": ["instructions"]}, "add valgrind")],
)
def test_a_host_without_the_means_rejects_the_job_before_anything_runs(tmp_path, shape, fix):
    path = busybox_folder(tmp_path / "bin")
    (path / "taskset").unlink()
    # Debian's busybox runs its own programs whatever PATH holds.
    image = Image(need_program("dash"), path, tmp_path)
    batch = make_batch({}, {}, script="true", before=f"touch {tmp_path}/ran", **shape)
    assert image.start(batch).wait(60) == 125
    results = image.results(batch, JobEnd("failed"))
    assert [(each.outcome, fix in each.reason) for each in results] == [("rejected", True)] * 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("counter", "make_path"), [("valgrind", without_perf), ("hardware", software_perf)]
)
def test_the_timed_execution_is_not_the_counted_one(tmp_path, counter, make_path):
    image = Image(need_program("dash"), make_path(tmp_path), tmp_path)
    argv = ["sh", "-c", 'echo "seed ${PYTHONHASHSEED-}"; echo x >>"$SWEEPD_OUT/runs"']
    batch = make_batch(argv, ["false"], measures=["instructions"], outputs=["runs"])
    result, failed = image.run(batch)
    assert list(result.measures) == [f"instructions.{counter}"]
    assert (log_of(result), result.measured) == (b"seed 0\nseed \n", (7, 13))
    assert (result.outputs / "runs").read_text() == "x\n"
    assert failed.reason == "the command, while counted: exit code 1"


def test_discard_output_drops_the_standard_output_of_the_command_alone(image):
    script = "echo out; echo err >&2; [ /dev/stdout -ef /dev/null ]"
    (result,) = image.run(make_batch(script=script, before="echo before", discard_output=True))
    assert (result.outcome, log_of(result)) == ("succeeded", b"before\nerr\n")
