import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Table, validate
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule, MetricRules, ParsingRules, Selector


class Sweep(Table):
    metrics: MetricRules


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("m", {"regex": "("}, "metrics.m.regex: is not a regular expression"),
        ("m", {"regex": r"(\d+) (\w+)"}, "has several groups"),
        ("m", {"json": "a..b"}, "metrics.m.json: is not JMESPath"),
        ("m", {"jsn": "a"}, "did you mean 'json'"),
        ("m", {"regex": "x", "json": "a"}, "keep one"),
        ("m", {"file": "r.json"}, "no regex or json"),
        ("m", {"json": "a", "file": "../r.json"}, "inside \\$SWEEPD_OUT"),
        ("m", {"json": "a", "file": "$SWEEPD_OUT/r.json"}, "inside \\$SWEEPD_OUT"),
        ("m", {"min": 2, "max": 1}, "swap them"),
        ("m", {"max": float("nan")}, "metrics.m.max"),
        ("m", {"better": "more"}, "'higher' or 'lower'"),
        ("wall_time", {"regex": "x"}, "another name"),
        ("m{a=b}", {}, "without braces"),
    ],
)
def test_a_bad_rule_names_its_key_and_the_fix(name, keys, message):
    with pytest.raises(Refused, match=message):
        validate(Sweep, {"metrics": {name: keys}}, "s.toml")


def rules(parser=None, parser_file=None, **metrics):
    tables = {name: MetricRule.model_validate(keys) for name, keys in metrics.items()}
    return ParsingRules(parser, tables, parser_file)


def test_what_rules_read():
    assert (rules(wall_time={"max": 1}).reads_log, rules("fio").reads_log) == (False, True)
    from_files = rules("fio", "b.json", m={"json": "a", "file": "./a.json"})
    assert (from_files.reads_log, from_files.files) == (False, ("a.json", "b.json"))


def test_the_fingerprint_follows_what_can_change_a_result():
    changes = [{}, {"regex": "y"}, {"unit": "ms"}, {"pick": "min"}, {"max": 0}, {"better": "lower"}]
    different = [rules(m={"regex": "x"} | change) for change in changes]
    different += [rules("fio"), rules("wrk"), rules("fio", "out.json")]
    assert len({each.fingerprint for each in different}) == len(different)
    judged = rules(m={"regex": "x", "gate": True, "min_effect": 0.1, "pick": "last"})
    assert judged.fingerprint == different[0].fingerprint


def test_a_selector_matches_a_metric_with_more_labels():
    metric = Metric("iops", 1, "1/s", "higher", {"job": "a b", "group": "0"})
    texts = ("iops", "iops{ job = a b }", 'iops{job="a b",group=0}', "iops{job=a}", "io")
    assert [Selector.parse(text).matches(metric) for text in texts] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("text", ["", "{a=b}", "m{a}", "m{a=b", "m{a=b,a=c}", 'm{a="\\x"}', "m{}x"])
def test_a_bad_selector(text):
    with pytest.raises(Refused, match="name\\{label=value\\}"):
        Selector.parse(text)


@given(st.dictionaries(st.sampled_from(["job", "size"]), st.text()))
def test_any_label_can_be_written_and_read_back(labels):
    assert Selector.parse(str(Selector("m", labels))) == Selector("m", labels)
