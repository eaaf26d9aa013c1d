"""Runs a sweep at the times that cron would."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import field_validator

from sweepd.plugin import Firing, Json, Table, Trigger, TriggerPoll, TriggerType, hookimpl

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _times_after(schedule: str, moment: datetime) -> Iterator[datetime]:
    """Return the due times in UTC, since local times have no order when clocks go back."""
    times = (time.astimezone(UTC) for time in CronSim(_NICKNAMES.get(schedule, schedule), moment))
    return (time for time in times if time > moment.astimezone(UTC))


class CronConfig(Table):
    schedule: str
    """Minute, hour, day, month and weekday as in a crontab, or a nickname such as `@daily`."""
    timezone: str = "UTC"
    """The zone whose clock the schedule follows, such as `Europe/Berlin`."""

    @field_validator("schedule")
    @classmethod
    def _comes_due(cls, schedule: str) -> str:
        try:
            next(_times_after(schedule, datetime.now(UTC)))
        except CronSimError as error:
            raise ValueError(
                f"is not a schedule ({str(error).lower()}); write minute, hour, day, month and "
                'weekday, like "30 2 * * 1-5", or "@daily"'
            ) from None
        except StopIteration:
            raise ValueError("never comes due; check its day, month and weekday") from None
        return schedule

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str) -> str:
        try:
            ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('is not a time zone; write it like "Europe/Berlin"') from None
        return timezone


class CronTrigger(Trigger):
    def __init__(self, config: CronConfig) -> None:
        self._config = config

    def poll(self, state: Json | None, now: datetime) -> TriggerPoll:
        zone = ZoneInfo(self._config.timezone)
        coming = _times_after(self._config.schedule, now.astimezone(zone))
        due, firing = next(coming), None
        keys = self._config.model_dump()
        if state and state["keys"] == keys:
            stored = datetime.fromisoformat(state["due"])
            if stored <= now:
                firing = Firing(f"due at {stored.astimezone(zone):%Y-%m-%d %H:%M %Z}")
            # A clock that slips back must not repeat a time, but one that was wrongly far ahead
            # must not silence the sweep until it catches up.
            elif stored <= next(coming, stored):
                due = stored
        return TriggerPoll(
            state={"due": due.isoformat(), "keys": keys}, again_at=due, firing=firing
        )


@hookimpl
def register_triggers() -> Iterable[TriggerType]:
    return [TriggerType(name="cron", config=CronConfig, create=lambda keys, _: CronTrigger(keys))]
