"""A host like macOS: no `setsid`, and nothing where the script looks for /proc."""

import pytest

from sweepd.plugin import launcher
from tests.support.daemon import is_alive
from tests.support.launcher import Image, busybox_folder, log_of, make_batch
from tests.support.needs import need_program


@pytest.fixture
def host(tmp_path, monkeypatch):
    script = launcher.script
    monkeypatch.setattr(launcher, "script", lambda *x: script(*x).replace(b"/proc/", b"/absent/"))
    path = busybox_folder(tmp_path / "bin")
    (path / "setsid").unlink()
    return Image(need_program("bash"), path, tmp_path)


def test_a_timeout_is_never_early_and_ends_the_items_children(host):
    (host.path / "perl").symlink_to(need_program("perl"))
    # It begins just before the clock of whole seconds moves on.
    before = "until [ $(/bin/date +%N) -gt 700000000 ]; do sleep 0.02; done"
    batch = make_batch(script="sleep 600 & echo $!; wait", before=before, timeout=1.0, grace=0.1)
    [result] = host.run(batch)
    assert (result.outcome, result.wall_time >= 1) == ("timed_out", True)
    assert not is_alive(log_of(result))


def test_with_no_way_to_end_an_item_none_begins(host):
    batch = make_batch(["true"])
    assert host.start(batch).wait(60) == 125
    [result] = host.results(batch, launcher.JobEnd("infra_failed"))
    assert (result.outcome, "setsid or perl" in result.reason) == ("rejected", True)
