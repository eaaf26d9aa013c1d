import re
import tomllib

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import validate
from sweepd.model.base.values import WrittenFloat
from sweepd.model.sweep.search import Tune


def tune(text):
    return validate(Tune, tomllib.loads(text, parse_float=WrittenFloat), "s.toml", ["tune"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "tune.space: is required"),
        ("space.x = 3", "tune.space.x: must be a list of values, or a table"),
        ("space.x = []", "tune.space.x: must be a list"),
        ("space.x = [1, '1']", "tune.space.x: lists a value twice"),
        ("space.x = {min = 2, max = 1}", "tune.space.x: `min` is above `max`"),
        ("space.x = {min = 0, max = 1, log = true}", "`log` needs a `min` above 0"),
        ("space.x = {min = 0, max = 1, step = 0}", "`step` must be above 0"),
        ("space.x = {min = 0, max = inf}", "tune.space.x.max: must be a finite number"),
        ("space.x = {min = 0, max = 1, stpe = 1}", "did you mean 'step'"),
        ("space.x = [1]\nconstraints.p = {}", "tune.constraints.p: give `min`, `max` or both"),
        ("space.x = [1]\nconstraints.'p{' = {max = 1}", "does not name a metric"),
        ("space.x = [1]\nbaseline.x = 2", "baseline.x is outside the space"),
        ("space.x = [1]\nbaseline = {}", "baseline has no value for 'x'"),
        ("space.x = [1]\nbaseline = {x = 1, y = 1}", "baseline.y is not in the space"),
    ],
)
def test_each_fault_gets_one_clear_line(text, message):
    with pytest.raises(Refused, match=re.escape(message)) as refusal:
        tune(text)
    assert "\n" not in str(refusal.value)


def test_a_space_survives_being_stored():
    first = tune(
        "space = {a = {min = 1, max = 9, step = 2}, b = {min = 0.0, max = 0.30, step = 0.1},"
        " c = [3.10, true]}\nbaseline = {a = 3, b = 0.20, c = 3.10}"
    )
    second = Tune.model_validate_json(first.model_dump_json())
    assert second == first
    assert [(each.whole, each.size) for each in map(second.space.get, "ab")] == [
        (True, 5),
        (False, 4),
    ]
    assert second.baseline_point() == {"a": 3, "b": 0.2, "c": "3.10"}
