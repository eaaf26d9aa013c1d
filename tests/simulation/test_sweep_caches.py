"""`caches/` and `folders/` are pruned by size, by age and on a short disk, as kept builds are."""

import os
import shutil
from pathlib import Path

import pytest

SWEEP = "command = ['true']\ncache = true\nsteps.build = 'make'"
MEGABYTE, DAY = 2**20, 86400


@pytest.fixture
def script():
    def fill_cache(run, task):
        if cache := task.env.get("SWEEPD_CACHE"):
            Path(cache, task.env["SWEEPD_BUILD"]).write_bytes(os.urandom(MEGABYTE))
        return {"seconds": 10_000} if task.env["SWEEPD_BUILD"] == "slow" and not cache else {}

    return fill_cache


def cached(service):
    """Each build leaves a file with its name."""
    return sorted(path.name for path in service.state.glob("caches/*/*"))


def age(service, folder, days):
    for path in service.state.glob(f"{folder}/*"):
        then = path.stat().st_mtime - days * DAY
        os.utime(path, (then, then))


def test_caches_past_the_size_go_longest_unused_first_unless_in_use(service):
    service.reload("retention.max_builds_size = '3500KiB'")
    service.submit(f"{SWEEP}\nsteps.build_while_measuring = true", "slow", build="slow")
    service.world.run_until(lambda: cached(service))
    for name in "abc":
        age(service, "caches", 1)
        service.run(f"{SWEEP}\nsteps.build_while_measuring = true", name, build=name)
    service.world.run_for(2)
    assert cached(service) == ["b", "c", "slow"]
    assert len(list(service.state.glob("folders/*"))) == 4


def test_unused_caches_go_after_a_month_and_ledgers_after_a_year(service):
    service.run(SWEEP, build="a")
    for days, caches, ledgers in ((29, 1, 1), (2, 0, 1), (335, 0, 0)):
        age(service, "caches", days)
        age(service, "folders", days)
        service.world.skip(3601)
        service.world.catch_up()
        assert (len(cached(service)), len([*service.state.glob("folders/*")])) == (caches, ledgers)


def test_gc_and_forget_remove_them_too(service):
    service.run(SWEEP, "a", build="a")
    service.run(SWEEP, "b", build="b")
    service.post("/sweeps/a/forget")
    assert cached(service) == ["b"]
    assert service.post("/gc", {"max_run_age": 0, "dry_run": True})["dropped_caches"] == 2
    assert cached(service) == ["b"]
    assert service.post("/gc", {"max_run_age": 0})["dropped_caches"] == 2
    assert [*service.state.glob("caches/*"), *service.state.glob("folders/*")] == []


def test_a_short_disk_takes_the_caches_but_not_the_ledgers(service):
    service.run(SWEEP, build="a")
    service.reload(f"retention.min_free = {2 * shutil.disk_usage(service.state).total}")
    service.world.run_for(5)
    assert cached(service) == [] and any(service.state.glob("folders/*"))
