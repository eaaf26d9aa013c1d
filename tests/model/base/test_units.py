import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.units import format_quantity, parse_unit
from sweepd.model.metrics.numbers import read_quantity


@pytest.mark.parametrize(
    ("spelling", "value", "base"),
    [
        ("us", 1e-6, "seconds"),
        ("µs", 1e-6, "seconds"),
        ("μs", 1e-6, "seconds"),
        ("min", 60, "seconds"),
        ("ns/op", 1e-9, "seconds"),
        ("kB", 1000, "bytes"),
        ("MiB", 2**20, "bytes"),
        ("B/op", 1, "bytes"),
        ("GiB/s", 2**30, "bytes/s"),
        ("MBps", 1e6, "bytes/s"),
        ("Mbps", 1e6, "bits/s"),
        ("Gbits/sec", 1e9, "bits/s"),
        ("ops/ms", 1000, "1/s"),
        ("Kops/s", 1000, "1/s"),
        ("req/min", 1 / 60, "1/s"),
        ("/s", 1, "1/s"),
        ("GHz", 1e9, "1/s"),
        ("%", 0.01, "ratio"),
        ("k", 1000, "count"),
        ("ns/day", 1, "ns/day"),
        ("widgets", 1, "widgets"),
    ],
)
def test_conversion(spelling, value, base):
    unit = parse_unit(spelling)
    assert (unit.to_base(1), unit.base) == (value, base)


@pytest.mark.parametrize("base", ["seconds", "bytes", "bytes/s", "bits/s", "1/s", "count", "ratio"])
def test_a_base_unit_is_its_own(base):
    assert parse_unit(base) == (base, 1)


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.00095, "seconds", "950 µs"),
        (0.9997, "seconds", "1.00 s"),
        (-0.0125, "seconds", "-12.5 ms"),
        (5461.2, "seconds", "5461 s"),
        (2.5e-10, "seconds", "0.250 ns"),
        (0, "seconds", "0 s"),
        (1.2 * 2**30, "bytes/s", "1.20 GiB/s"),
        (811, "bytes", "811 B"),
        (1010 * 1024, "bytes", "1010 KiB"),
        (6.92e9, "bits/s", "6.92 Gbit/s"),
        (12500, "1/s", "12.5k/s"),
        (0.0052, "ratio", "0.520%"),
        (1234567, "count", "1234567"),
        (7.125, "count", "7.12"),
        (15.818, "ns/day", "15.8 ns/day"),
        (float("inf"), "seconds", "inf s"),
    ],
)
def test_formatting(value, unit, text):
    assert format_quantity(value, unit) == text


@given(st.floats(1e-20, 1e20), st.sampled_from(["seconds", "bytes", "bits/s", "1/s", "ratio"]))
def test_what_is_written_reads_back_to_three_figures(value, base):
    number, spelling = read_quantity(format_quantity(value, base))
    unit = parse_unit(spelling)
    assert (unit.to_base(number), unit.base) == (pytest.approx(value, rel=0.0051, abs=0), base)


def test_it_is_cheap_to_import():
    check = (
        "import sys, sweepd.model.base.units; assert not {'pydantic', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
