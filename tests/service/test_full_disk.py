import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.daemon import wait_for
from tests.support.needs import unavailable
from tests.support.service import Service

MIB = 2**20


@pytest.fixture
def service(tmp_path):
    """Its state is on a real file system of 64 MiB."""
    state = tmp_path / "state"
    state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", state]
    if subprocess.run(mount, capture_output=True).returncode:
        unavailable("mounting a small file system needs root")
    config = '[executors.local]\nslots = 2\n[retention]\nmin_free = "16MiB"'
    try:
        with Service(tmp_path, config).start() as started:
            yield started
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def fill(service, leave):
    """The daemon is held meanwhile, or it might free its ballast for the filler to take."""
    filler = service.state / "filler"
    service.process.send_signal(signal.SIGSTOP)
    with filler.open("ab", buffering=0) as file:
        size = file.tell() + shutil.disk_usage(service.state).free - leave
        with contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, size)
        with contextlib.suppress(OSError):
            while not leave:
                file.write(bytes(4096))
    service.process.send_signal(signal.SIGCONT)
    return filler


def assert_sound(service):
    assert service.query("PRAGMA integrity_check") == [("ok",)]


def test_cancel_and_gc_work_with_no_byte_left(service):
    service.run('command = ["head", "-c", "9000000", "/dev/zero"]', "old")
    service.wait_for_uploads()
    run = service.submit('command = ["sleep", "300"]\nmatrix.n = [1, 2, 3]')
    wait_for(lambda: service.get(f"/runs/{run}")["counts"]["running"] == 2)
    fill(service, leave=0)
    service.cli("cancel", run)
    assert service.wait(run)["phase"] == "cancelled"
    assert service.json("gc", "--max-age", "0", "--keep-runs", "0")["bytes"] >= 9_000_000
    assert_sound(service)


def test_a_disk_that_fills_during_a_run_loses_no_item_and_marks_cut_logs(service):
    script = 'touch "began-$n"; until [ -e gate ]; do sleep 0.05; done; seq 500000'
    run = service.submit(f"script = '{script}'\nmatrix.n = [1, 2, 3]")
    wait_for(lambda: len(list(service.folder.glob("began-*"))) == 2)
    filler = fill(service, leave=0)
    service.write("gate", "")
    wait_for(lambda: service.value("sweepd_dispatch_paused"))
    filler.unlink()
    assert service.wait(run)["phase"] == "succeeded"
    whole = subprocess.check_output(["seq", "500000"])
    for item in service.items(run):
        is_whole = service.item_log(run, item["index"]) == whole
        assert is_whole != item["attempts"][-1]["log_incomplete"]
    assert_sound(service)


def test_an_item_that_prints_without_end_is_capped(service):
    run = service.run('command = ["yes"]\ntimeout = "1s"\nlog_limit = "1MiB"')
    assert service.items(run["id"])[0]["attempts"][0]["outcome"] == "timed_out"
    assert MIB <= len(service.item_log(run["id"])) < 1.01 * MIB


def test_a_backup_never_fills_the_disk(service, tmp_path):
    service.run('command = ["true"]')
    fill(service, leave=MIB + 100_000)
    assert "a backup needs" in service.cli("backup", tmp_path / "copy.db", status=2).stderr
    assert not (tmp_path / "copy.db").exists()


def test_a_log_that_takes_most_of_the_disk_is_kept(service):
    run = service.run('command = ["head", "-c", "40000000", "/dev/zero"]')
    assert run["phase"] == "succeeded"
    assert service.item_log(run["id"]) == bytes(40_000_000)


def big_build(megabytes, name):
    """A sweep, and its path. It has a folder of its own, whose files are in the build's key."""
    build = f'echo {name}; head -c {megabytes}M /dev/zero > "$SWEEPD_BUILT/big"'
    return f"command = ['true']\nsteps.build = '{build}'", f"{name}/{name}"


def kept_builds(service):
    return len(list(service.state.glob("builds/*")))


def test_kept_builds_make_way_for_work_starting_with_the_longest_unused(service):
    for name in ("old", "new"):
        assert service.run(*big_build(8, name))["phase"] == "succeeded"
    fill(service, leave=12 * MIB)
    assert service.run('command = ["true"]')["phase"] == "succeeded"
    assert kept_builds(service) == 1
    (service.state / "filler").unlink()
    run = service.run(*big_build(8, "new"))["id"]
    assert service.get(f"/runs/{run}/steps")[0]["reused_from"] == 2


def test_gc_frees_kept_builds_with_no_byte_left(service):
    service.run(*big_build(12, "only"))
    fill(service, leave=0)
    service.cli("gc")
    assert kept_builds(service) == 0
    assert shutil.disk_usage(service.state).free > 10 * MIB


def test_a_copy_that_does_not_fit_takes_no_room_and_lets_other_runs_go_on(service):
    too_big = service.submit(*big_build(30, "big"))
    wait_for(lambda: "a copy of the build needs" in service.get(f"/runs/{too_big}")["reason"])
    assert shutil.disk_usage(service.state).free > 16 * MIB
    assert service.run('command = ["true"]')["phase"] == "succeeded"
    subprocess.run(["mount", "-o", "remount,size=128m", service.state], check=True)
    assert service.wait(too_big)["phase"] == "succeeded"


def test_an_unused_build_makes_way_for_the_copy_of_another(service):
    for name in ("old", "new"):
        assert service.run(*big_build(15, name))["phase"] == "succeeded"
    assert kept_builds(service) == 1
