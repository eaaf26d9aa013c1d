"""The local executor on Pythons and hosts that differ from the one that runs the tests."""

import subprocess

import pytest

from sweepd.plugin import Refused, launcher
from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.local import LocalConfig, executor


def start_supervisor_after(monkeypatch, code):
    monkeypatch.setattr(executor, "_START_SUPERVISOR", f"{code}; {executor._START_SUPERVISOR}")


@pytest.mark.parametrize("config", [LocalConfig(), LocalConfig(sandbox=True)])
def test_items_run_on_a_python_built_for_an_old_c_library(local, monkeypatch):
    start_supervisor_after(monkeypatch, "import os; os.posix_spawn = os.memfd_create = None")
    (result,) = local.run([{"argv": ["echo", "hi"]}])
    assert (result.outcome, log_of(result)) == ("succeeded", b"hi\n")


def test_an_item_leads_a_session_of_its_own(local):
    (result,) = local.run([{"argv": ["cat", "/proc/self/stat"]}])
    pid, _, _, _, group, session, *_ = log_of(result).split()
    assert pid == group == session


def test_an_argument_is_never_cut_short_at_a_nul_byte(local):
    (result,) = local.run([{"argv": ["echo", "a\0b"]}])
    assert result.outcome == "failed" and "NUL byte" in result.reason


def test_the_error_that_a_supervisor_dies_of_is_the_reason(local, monkeypatch):
    start_supervisor_after(monkeypatch, "import os; os.chdir = lambda path: 1 / 0")
    (result,) = local.run([{"argv": ["true"]}])
    assert result.outcome == "infra_failed"
    assert result.reason == "its supervisor died: ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    ("shares", "status"),
    [("33.91 33.08 33.01", 0), ("32.90 33.60 33.50", 0), ("100,00", 0), ("49.09 49.90", 125)],
)
def test_the_shares_of_all_kinds_of_core_are_added_exactly(tmp_path, shares, status):
    lines = "".join(f"5;;instructions:u;1000;{share};;\n" for share in shares.split())
    perf = tmp_path / "perf"
    perf.write_text(
        f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho "{lines}" >"$2"\nshift 3\n"$@"\n'
    )
    perf.chmod(0o755)
    argv = [*launcher.counting_command("hardware"), tmp_path / "counts", "true"]
    assert subprocess.run(argv, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}).returncode == status


@pytest.mark.parametrize("config", [LocalConfig(sandbox=True)])
def test_a_sandbox_that_cannot_start_names_apparmor(local, tmp_path, monkeypatch):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text("#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR' >&2\nexit 1\n")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refused, match=r"RTM_NEWADDR.*AppArmor"):
        local.executor.check(local.shape())
