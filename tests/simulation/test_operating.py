"""Runs under way while the config is reloaded, or the disk runs low."""

import shutil
from types import SimpleNamespace

import pytest

from sweepd.plugin import Refused

MIB = 2**20
OTHER = '[executors.other]\ntype = "local"\n'


def test_a_reload_disturbs_no_run(world):
    world.reload(OTHER)
    run = world.submit("executor = 'other'")
    world.run_until(world.executions)
    with pytest.raises(Refused, match=f"run {run} uses it"):
        world.reload("")
    before = world.engine.services.backend("other")
    world.reload(OTHER + "slots = 7")
    assert world.engine.services.backend("other") is not before
    assert world.wait(run)["phase"] == "succeeded"
    assert len(world.executions()) == 1


@pytest.fixture
def disk(monkeypatch):
    usage = SimpleNamespace(free=8 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


def test_dispatch_pauses_with_a_reason_and_resumes(service, disk):
    service.reload('retention.min_free = "16MiB"')
    waiting, cancelled = (service.submit('command = ["true"]') for _ in range(2))
    service.world.run_for(60)
    assert "retention.min_free" in service.get(f"/runs/{waiting}")["reason"]
    assert service.value("sweepd_dispatch_paused") == 1
    service.post(f"/runs/{cancelled}/cancel")
    assert service.wait(cancelled)["phase"] == "cancelled"
    assert not service.world.executions()
    disk.free = 64 * MIB
    assert service.wait(waiting)["phase"] == "succeeded"
    assert service.value("sweepd_dispatch_paused") == 0
