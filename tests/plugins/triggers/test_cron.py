from datetime import datetime, timedelta

import pytest

from sweepd.model.base.tables import validate
from sweepd.plugin import Refused
from sweepd.testing.trigger import TriggerContract
from sweepd_plugins.triggers.cron import CronConfig, CronTrigger

at = datetime.fromisoformat


def cron(schedule, timezone="UTC"):
    keys = {"schedule": schedule, "timezone": timezone}
    return CronTrigger(validate(CronConfig, keys, "nightly.toml"))


def firings(trigger, start, count):
    polled, times = trigger.poll(None, at(start)), []
    assert polled.firing is None
    for _ in range(count):
        times.append(f"{polled.again_at:%a %d %H:%M}")
        polled = trigger.poll(polled.state, polled.again_at)
        assert polled.firing
    return times


class TestCron(TriggerContract):
    @pytest.fixture
    def create(self):
        return lambda: cron("@daily")

    @pytest.fixture
    def provoke(self):
        return lambda now: now + timedelta(days=1)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 9 * * 1-5", ["Fri 01 09:00", "Mon 04 09:00", "Tue 05 09:00"]),
        ("0 0 * * 0", ["Sun 03 00:00", "Sun 10 00:00"]),
        ("0 0 * * 7", ["Sun 03 00:00", "Sun 10 00:00"]),
        ("0 0 * * sun-mon", ["Sun 03 00:00", "Mon 04 00:00", "Sun 10 00:00"]),
        ("0 0 13 * fri", ["Fri 08 00:00", "Wed 13 00:00", "Fri 15 00:00"]),
        ("@weekly", ["Sun 03 00:00", "Sun 10 00:00"]),
    ],
)
def test_days_count_as_in_cron(schedule, expected):
    assert firings(cron(schedule), "2027-01-01T00:00Z", len(expected)) == expected


def test_clocks_going_back_fire_a_daily_time_once():
    trigger = cron("30 1 * * *", "America/New_York")
    assert firings(trigger, "2027-11-07T00:00Z", 2) == ["Sun 07 05:30", "Mon 08 06:30"]
    late = trigger.poll(trigger.poll(None, at("2027-11-07T00:00Z")).state, at("2027-11-07T06:10Z"))
    assert late.firing and late.again_at == at("2027-11-08T06:30Z")


def test_clocks_going_forward_skip_no_day():
    trigger = cron("30 2 * * *", "America/New_York")
    assert firings(trigger, "2027-03-14T00:00Z", 2) == ["Sun 14 07:00", "Mon 15 06:30"]


def test_many_missed_times_fire_once():
    trigger, now = cron("@hourly"), at("2027-01-09T10:20Z")
    polled = trigger.poll(trigger.poll(None, at("2027-01-01T00:30Z")).state, now)
    assert polled.firing.reason == "due at 2027-01-01 01:00 UTC"
    assert polled.again_at == at("2027-01-09T11:00Z")


def test_a_clock_that_is_set_back_neither_repeats_nor_silences():
    trigger = cron("@daily")
    state = trigger.poll(None, at("2027-01-02T00:00Z")).state
    assert trigger.poll(state, at("2027-01-01T23:59Z")).again_at == at("2027-01-03T00:00Z")
    assert trigger.poll(state, at("2026-01-01T23:59Z")).again_at == at("2026-01-02T00:00Z")


def test_a_new_schedule_owes_nothing_to_the_old_one():
    state = cron("@hourly").poll(None, at("2027-01-01T00:30Z")).state
    assert cron("@daily").poll(state, at("2027-01-01T05:00Z")).firing is None


@pytest.mark.parametrize("schedule", ["", "daily", "@reboot", "61 * * * *", "0 0 30 2 *", "* * *"])
def test_a_bad_schedule(schedule):
    with pytest.raises(Refused, match=r"nightly\.toml: schedule: (is not a schedule|never comes)"):
        cron(schedule)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../etc", "Europe"])
def test_a_bad_zone(zone):
    with pytest.raises(Refused, match="timezone: is not a time zone"):
        cron("@daily", zone)
