"""What every trigger must do."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeAlias

from sweepd.plugin import Firing, Json, Trigger

Create: TypeAlias = Callable[[], Trigger]
Provoke: TypeAlias = Callable[[datetime], datetime]


class _Host:
    """A stand-in for the engine, which restarts the trigger between any two polls."""

    def __init__(self, create: Create) -> None:
        self.create = create
        self.state: Json | None = None
        self.now = datetime.now(UTC)

    def poll(self) -> tuple[Firing | None, datetime]:
        polled = self.create().poll(self.state, self.now)
        assert polled.again_at.tzinfo, "again_at needs a time zone"
        assert polled.firing or polled.again_at > self.now, "it would be polled without a pause"
        self.state = json.loads(json.dumps(polled.state))
        return polled.firing, polled.again_at

    def until_firing(self) -> Firing:
        for _ in range(5):
            firing, again_at = self.poll()
            if firing:
                return firing
            self.now = again_at
        raise AssertionError("the trigger did not fire")

    def settle(self) -> None:
        assert any(self.poll()[0] is None for _ in range(5)), "the trigger never comes to rest"


class TriggerContract:
    """The tests that every trigger must pass. Subclass this as `Test...`, with two fixtures.

    `create` is a function that makes the trigger anew. `provoke` is a function that takes the
    time, makes exactly one run due, and returns the time by which that is so.
    """

    def test_one_cause_gives_one_run(self, create: Create, provoke: Provoke) -> None:
        host = _Host(create)
        host.settle()
        for _ in range(2):
            host.now = provoke(host.now)
            assert host.until_firing().reason
            assert [host.poll()[0] for _ in range(3)] == [None] * 3

    def test_extra_polls_fire_nothing(self, create: Create) -> None:
        host = _Host(create)
        host.settle()
        assert [host.poll()[0] for _ in range(3)] == [None] * 3

    def test_a_run_that_was_not_stored_is_due_again(self, create: Create, provoke: Provoke) -> None:
        trigger = create()
        host = _Host(lambda: trigger)
        host.settle()
        before = host.state
        host.now = provoke(host.now)
        first = host.until_firing()
        host.state = before
        assert host.until_firing().build == first.build
