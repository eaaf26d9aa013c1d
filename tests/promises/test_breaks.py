"""The comparisons must tell a break from an addition, or the promises would hold vacuously."""

import pytest

from tests.promises import breaks
from tests.promises.describe import signature


def table(*required, **keys):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": keys, "required": required}


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def referred(inner):
    return table(a={"anyOf": [{"$ref": "#/$defs/A"}, TEXT]}) | {"$defs": {"A": inner}}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (table(a=TEXT), table(a=TEXT, b=TEXT)),
        (table("a", a=TEXT), table(a=TEXT)),
        (table(), {"type": "object"}),
        (referred(table()), referred(table(deep=TEXT))),
        (TEXT, {"anyOf": [WHOLE, TEXT]}),
        (WHOLE, {"type": "number"}),
        (WHOLE | {"maximum": 5}, WHOLE),
        (WHOLE | {"minimum": 1}, WHOLE | {"minimum": 0}),
        (WHOLE, WHOLE | {"default": 1}),
        ({"const": "a"}, {"enum": ["a", "b"]}),
        (TEXT | {"enum": ["a"]}, TEXT),
        ({"items": TEXT}, {"items": {}}),
    ],
)
def test_a_schema_may_only_widen(narrow, wide):
    assert not list(breaks.of_schema(narrow, wide))
    assert list(breaks.of_schema(wide, narrow))


@pytest.mark.parametrize("new", [{}, {"a": []}, {"a": [1, 1]}, {"a": [2]}, {"a": [True]}, 404])
def test_a_reply_may_only_gain_keys(new):
    assert not list(breaks.of_reply({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}))
    assert list(breaks.of_reply({"a": [1]}, new))


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        (lambda a, b=1, c=2: 0, False),
        (lambda a=0, b=1: 0, False),
        (lambda a: 0, True),
        (lambda a, b: 0, True),
        (lambda a, b=2: 0, True),
        (lambda a, c=2, b=1: 0, True),
        (lambda a, *, b=1: 0, True),
        (lambda a, /, b=1: 0, True),
        (lambda a, b=1, *, c: 0, True),
    ],
)
def test_a_signature_must_take_every_old_call(new, is_break):
    old = signature(lambda a, b=1: 0)
    assert bool(list(breaks.of_signature(old, signature(new), "f"))) == is_break
