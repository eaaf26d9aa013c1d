import pytest

from sweepd.analysis.objective import Goal
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule
from tests.support.samples import seconds

GATE, OWN = {"gate": True}, {"regex": "(.)"}
PLAIN = [seconds(1), *(Metric(name, 1, "bytes", "lower") for name in ("max_rss", "a", "b"))]
PARSED = [*PLAIN, Metric("time", 1, "seconds", "lower", primary=True)]


def goal(rules):
    return Goal(None, list(rules), {name: MetricRule(**keys) for name, keys in rules.items()})


@pytest.mark.parametrize(
    ("metrics", "rules", "judged"),
    [
        (PARSED, {"a": GATE}, "a time"),
        (PARSED, {"a": GATE, "b": GATE}, "a b time"),
        (PARSED, {"a": {"min_effect": 0.1}}, "a time"),
        (PARSED, {"a": OWN}, "a time"),
        (PARSED, {"wall_time": {"max": 600}}, "time"),
        (PLAIN, {"max_rss": GATE}, "max_rss wall_time"),
        (PLAIN, {"max_rss": {"max": 1e9}}, "wall_time"),
        (PLAIN, {"a": OWN}, "a"),
        (PLAIN, {"a": OWN, "max_rss": GATE}, "a max_rss"),
        (PLAIN, {"a": OWN, "b": OWN | GATE}, "a b"),
    ],
)
def test_settings_for_one_metric_never_stop_another_from_being_judged(metrics, rules, judged):
    goal(rules).check_can_judge()
    assert sorted(each.name for each in goal(rules).judged(metrics)) == judged.split()


def test_a_gate_elsewhere_does_not_excuse_an_unclear_objective():
    with pytest.raises(Refused, match="several metrics could be judged"):
        goal({"a": OWN, "b": OWN, "max_rss": GATE}).check_can_judge()


def test_a_gate_or_a_bound_does_not_change_what_ranks():
    (ranking,) = goal({"a": GATE, "wall_time": {"max": 600}}).pick([PARSED])
    assert ranking.name == "time"
