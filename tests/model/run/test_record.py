import pytest

from sweepd.model.base.errors import Conflict
from sweepd.model.run.record import Event, fold
from tests.support.merge_cases import CASES, comparable


@pytest.mark.parametrize("case", [c for c in CASES if "given" not in c], ids=lambda c: c["name"])
def test_events_fold_into_the_expected_record(case):
    record, rejected = None, []
    for position, event in enumerate(case["events"]):
        try:
            record = fold(record, Event.model_validate(event))
        except Conflict:
            rejected.append(position)
    assert comparable(record | {"rejected": rejected}) == comparable(case["expect"])


def event(phase, at, **fields):
    return Event(phase=phase, occurred_at=f"2031-03-09T{at}", **fields)


def test_times_in_other_zones_are_compared_as_instants():
    record = fold(None, event("running", "10:00:00+02:00"))
    record = fold(record, event("succeeded", "08:00:30Z"))
    assert (record["started_at"], record["duration_s"]) == ("2031-03-09T08:00:00Z", 30)


def test_a_slow_clock_gives_no_negative_duration_and_no_step_back():
    record = fold(fold(None, event("running", "08:00:10Z")), event("failed", "08:00:00Z"))
    assert (record["duration_s"], record["updated_at"]) == (0, "2031-03-09T08:00:10Z")


def test_large_integers_stay_exact_and_the_old_record_is_untouched():
    first = fold(None, event("running", "08:00:00Z", custom_info={"a": {"n": 1}}))
    patch = {"a": {"n": 2**63 + 1}}
    second = fold(first, event("running", "08:00:01Z", phase_version=1, custom_info=patch))
    assert (first["custom_info"], second["custom_info"]) == ({"a": {"n": 1}}, patch)
