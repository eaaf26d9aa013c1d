import re

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.history.importing import read_history
from sweepd.model.metrics.rules import MetricRule


def read(text, rules=None, decimal=None):
    return read_history(text, "old.csv", rules or {}, decimal)


@pytest.mark.parametrize(
    "text",
    [
        "build,metric,value,café\nv1,t,1234.5,é\nv2,t,0.125,é\n",
        "Build;Metric;Value;café\r\n\r\nv1;t;1234,5;é\r\n;;;\r\nv2;t;0,125;é",
        'sep=;\nbuild;metric;value;café;\nv1;t;"1.234,5";é;\nv2;t;1,25E-01;é;\n',
        'build,metric,value,café\nv1,t,"1,234.5",é\n v2 , t , .125 , é \n',
    ],
)
def test_spreadsheets_read_alike(text):
    rows = [(row.build, row.metric.name, row.values[0], row.params) for row in read(text)]
    assert rows == [("v1", "t", 1234.5, {"café": "é"}), ("v2", "t", 0.125, {"café": "é"})]


def test_units_come_from_the_cell_then_the_column_then_the_sweep():
    text = "build,metric,value,unit,better\na,t,2 s,ms,\na,t,2,us,Higher\na,t,2,,\na,n{k=v},2,,"
    rows = read(text, {"t": MetricRule(unit="ms")})
    assert [(row.values[0], row.unit, row.better) for row in rows] == [
        (2, "seconds", None),
        (2e-6, "seconds", "higher"),
        (2e-3, "seconds", None),
        (2, "", None),
    ]
    assert rows[-1].metric.labels == {"k": "v"}


def test_built_in_metrics_have_their_own_units():
    rows = read("build,metric,value\na,wall_time,2\na,cpu_time,5 ms\na,max_rss,7")
    assert [(row.values[0], row.unit) for row in rows] == [
        (2, "seconds"),
        (0.005, "seconds"),
        (7, "bytes"),
    ]
    with pytest.raises(Refused, match="'2 MB' is not a number of seconds"):
        read("build,metric,value\na,wall_time,2 MB")


def test_an_ambiguous_comma_is_settled_by_the_file_or_the_flag():
    text = "build;metric;value\na;t;1,234\n"
    with pytest.raises(Refused, match="give --decimal"):
        read(text)
    assert read(text, decimal=",")[0].values[0] == read(text + "b;t;1,5")[0].values[0] == 1.234


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "has no rows"),
        ("a,t,1,,\nb,t,fast,,", "line 3: 'fast' is not a number"),
        ("a,t,nan,,", "not a finite number"),
        ("a,t,12abc,,", "'12abc' is not a number"),
        ("a,t,1 MB,ms,", "is not a number of ms"),
        (",t,1,,", "build is empty"),
        ("a,t,,,", "value is empty"),
        ("a,t,1,,more", "must be higher or lower"),
        ('a,t,1.5,,\nb,t,"1,5",,', "line 3"),
    ],
)
def test_a_bad_row_is_named(rows, message):
    with pytest.raises(Refused, match=f"old.csv: .*{re.escape(message)}"):
        read(f"build,metric,value,unit,better\n{rows}")


def test_a_missing_column_is_named():
    with pytest.raises(Refused, match="needs one column called 'value'"):
        read("build,metric,time\na,t,1")
