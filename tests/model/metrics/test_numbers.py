import pytest

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.numbers import read_number, read_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("12", 12), ("-1.5e3", -1500), ("−2", -2), (".5", 0.5), ("1.234", 1.234)],
        *[("1,5", 1.5), ("0,123", 0.123), ("1234,567", 1234.567), ("1.234,5", 1234.5)],
        *[("1,234.5", 1234.5), ("1,234,567", 1234567), ("1.234.567", 1234567)],
        *[("12,34,567", 1234567), ("1'234", 1234), ("1_000", 1000), ("1\u202f234,5", 1234.5)],
    ],
)
def test_numbers(text, value):
    assert read_number(text) == value


def test_a_comma_that_reads_either_way_needs_a_decimal_mark():
    with pytest.raises(ParseError, match="set decimal"):
        read_number("1,234")
    assert (read_number("1,234", "."), read_number("1,234", ",")) == (1234, 1.234)
    assert read_number("1.234", ",") == 1234
    with pytest.raises(ParseError):
        read_number("1,5", ".")


@pytest.mark.parametrize("text", ["", "-", "fast", "1.2.3", "1,23,4", "12 34", "1\ufffd2", "1-2"])
def test_what_is_not_one_number_is_refused(text):
    with pytest.raises(ParseError, match="not a number"):
        read_quantity(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("950 us", (950, "us")),
        ("1,5GiB/s", (1.5, "GiB/s")),
        ("3 1/s", (3, "1/s")),
        ("12%", (12, "%")),
        ("2 events/s", (2, "events/s")),
        ("1m30.5s", (90.5, "s")),
        ("1h 2m 3s", (3723, "s")),
        ("1:02:03.5", (3723.5, "s")),
    ],
)
def test_quantities(text, expected):
    assert read_quantity(text) == expected


def test_indian_grouping_is_not_read_with_a_decimal_comma():
    assert read_number("1,21,234") == 121234
    with pytest.raises(ParseError, match="not a number"):
        read_number("1,21,234", ",")
