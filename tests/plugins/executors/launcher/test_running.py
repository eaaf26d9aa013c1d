import os
import signal

import pytest

from sweepd.plugin import launcher
from tests.support.daemon import is_alive, wait_for
from tests.support.launcher import log_of, make_batch

AWKWARD = [
    "it's $5",
    "a\nb\n\n",
    "",
    "-n",
    "$(id) `id` \\n %s * ~",
    "µ×",
    "\udc81\udc88\udcff",
    "\r",
]


def sh(text):
    return ["sh", "-c", text]


def test_arguments_and_variables_arrive_byte_for_byte(image):
    show = sh('printf "[%s][%s][%s]" "$0" "$value" "$shared"')
    tasks = [{"argv": [*show, x], "env": {"value": x, "shared": "'", "UID": "7"}} for x in AWKWARD]
    results = image.run(make_batch(*tasks))
    assert [log_of(x) for x in results] == [os.fsencode(f"[{x}][{x}][']") for x in AWKWARD]
    assert list(image.tmp.iterdir()) == []


def test_each_task_has_its_own_status_and_a_binary_log(image):
    noisy = sh(r"printf 'a\r\n\0\377'; printf b >/dev/stderr; printf c; exit 3")
    failed, missing, killed, quiet = image.run(
        make_batch(noisy, ["no-such-program"], sh("kill -9 $$"), ["true"])
    )
    assert (failed.outcome, failed.exit_code, log_of(failed)) == ("failed", 3, b"a\r\n\0\xffbc")
    assert (missing.outcome, missing.exit_code) == ("failed", 127)
    assert b"no-such-program" in log_of(missing)
    assert (killed.exit_code, log_of(killed)) == (137, b"")
    assert (quiet.outcome, quiet.exit_code, log_of(quiet)) == ("succeeded", 0, b"")


def test_an_item_inherits_no_ignored_signal_and_no_stray_descriptor(image):
    signals, descriptors = image.run(
        make_batch(["grep", "SigIgn", "/proc/self/status"], sh("echo >&3"))
    )
    ignored = int(log_of(signals).split()[1], 16)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGXFSZ):
        assert not ignored >> (number - 1) & 1
    assert descriptors.outcome == "failed"


def test_wall_time_is_fine_and_leaves_out_the_other_steps(image):
    now = 'cut -d" " -f1 /proc/uptime'
    batch = make_batch(script="sleep 0.2", before=f"sleep 0.3; {now}", after=f"{now}; sleep 0.3")
    [result] = image.run(batch)
    began, ended = map(float, log_of(result).split())
    assert 0.2 <= result.wall_time <= ended - began + 0.01
    assert result.wall_time % 1
    assert result.cpu_time < 0.2


def test_the_log_begins_with_before_even_if_copying_it_lags(image, tmp_path):
    lagging = tmp_path / "lagging" / "cat"
    lagging.parent.mkdir()
    lagging.write_text(
        '#!/bin/sh\ni=0; while [ $((i += 1)) -lt 100000 ]; do :; done; exec /bin/cat "$@"\n'
    )
    lagging.chmod(0o755)
    batch = make_batch(script="echo measured", before="echo before; sleep 600 &")
    [result] = image.run(batch, env={"PATH": f"{lagging.parent}:{image.path}"})
    assert log_of(result) == b"before\nmeasured\n"


def test_scripts_stop_at_the_first_failure_in_a_pipe(image):
    [result] = image.run(make_batch(script="false | true\necho reached"))
    assert (result.outcome, log_of(result)) == ("failed", b"")


def test_another_shell_takes_the_scripts_path(image):
    [result] = image.run(make_batch(script="it's text", shell=["cat"]))
    assert log_of(result) == b"it's text"


def test_a_failed_warmup_or_after_fails_the_attempt(image):
    batch = make_batch(
        {"argv": sh("echo ran; exit 4"), "env": {"code": "5"}},
        {"argv": ["true"], "env": {"code": "5"}},
        warmup=2,
        after='echo after; exit "$code"',
    )
    warmup, after = image.run(batch)
    assert (warmup.exit_code, log_of(warmup), warmup.wall_time) == (4, b"ran\nafter\n", None)
    assert "warm-up" in warmup.reason
    assert (after.outcome, after.exit_code) == ("failed", 5)
    assert "`after`" in after.reason


def test_what_an_item_leaves_behind_is_killed_even_in_another_session(image):
    leave = "sleep 600 & echo $!; setsid sleep 600 >/dev/null 2>&1 & echo $!; sleep 0.1"
    stubborn = "trap '' TERM; setsid sleep 600 & echo $!; sleep 0.1"
    results = image.run(make_batch(sh(leave), sh(stubborn), grace=0.2))
    pids = [pid for result in results for pid in log_of(result).split()]
    assert len(pids) == 3
    assert not any(result.log_incomplete for result in results)
    wait_for(lambda: not any(map(is_alive, pids)))


def test_timeout_sends_one_term_then_kill_and_the_job_goes_on(image):
    stubborn = sh("trap 'echo term' TERM; while :; do sleep 0.05; done 2>/dev/null")
    slow, following = image.run(make_batch(stubborn, ["true"], timeout=1.5, grace=0.5))
    assert (slow.outcome, log_of(slow)) == ("timed_out", b"term\n")
    assert following.outcome == "succeeded"


def test_an_endless_printer_is_cut_and_is_not_idle(image):
    [result] = image.run(make_batch(["yes"], log_limit=1000, timeout=1.5, idle_timeout=1.2))
    assert "past the timeout" in result.reason
    assert result.log_incomplete
    assert log_of(result) == b"y\n" * 500 + b"\n[sweepd: log cut: it reached the size limit]\n"


def test_term_stops_the_item_runs_after_and_skips_the_rest(image):
    batch = make_batch(["true"], sh("echo up; exec sleep 600"), ["true"], after="echo tidy")
    process = image.start(batch)
    wait_for(lambda: b"".join(image.read(batch).log(1, 0)) == b"up\n")
    process.terminate()
    assert process.wait(60) == 143
    assert [x.state for x in image.read(batch).observe({0, 1, 2})] == ["ended", "running"]
    done, stopped, waiting = image.results(batch, launcher.JobEnd("cancelled", "asked"))
    assert (done.outcome, stopped.outcome, waiting.state) == ("succeeded", "cancelled", "skipped")
    assert (log_of(stopped), stopped.log_incomplete) == (b"up\ntidy\n", False)


def test_a_killed_launcher_leaves_no_item_running(image):
    batch = make_batch(sh("echo $$; exec sleep 600"), timeout=600, idle_timeout=5)
    process = image.start(batch)
    pid = wait_for(lambda: b"".join(image.read(batch).log(0, 0)))
    process.kill()
    process.wait()
    wait_for(lambda: not is_alive(pid) and not list(image.tmp.iterdir()))
    [result] = image.results(batch, launcher.JobEnd("infra_failed", "reclaimed"))
    assert (result.outcome, result.log_incomplete) == ("infra_failed", True)


def test_a_rise_in_the_oom_counter_is_out_of_memory_whatever_the_status(image):
    counter = image.folder / "memory.events"
    counter.write_text("oom 0\noom_kill 2\n")
    batch = make_batch(sh(f"echo oom_kill 3 >{counter}"), ["true"])
    results = image.run(batch, launcher.Transport(prelude=f"sw_oom_files={counter}"))
    assert [result.outcome for result in results] == ["out_of_memory", "succeeded"]


@pytest.mark.parametrize("image", ["dash"], indirect=True)
def test_a_missing_tool_is_named(image, busybox_path):
    image.path = image.folder / "bin"
    image.path.mkdir()
    for tool in busybox_path.iterdir():
        if tool.name != "md5sum":
            (image.path / tool.name).symlink_to(tool.resolve())
    batch = make_batch(["true"], ["true"])
    assert image.start(batch).wait(60) == 125
    results = image.results(batch, launcher.JobEnd("infra_failed"))
    assert [(x.outcome, "no md5sum" in x.reason) for x in results] == [("rejected", True)] * 2
