import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.run.grid import Patterns
from sweepd.model.sweep.file import load_sweep


def load(keys):
    return load_sweep(f"suite.harness = 'go'\n{keys}", "s.toml", []).sweep


def test_a_suite_has_defaults_that_the_file_can_replace():
    sweep = load("matrix.size = [1]")
    assert (sweep.objective, sweep.compare.tolerance) == ("time", 0.05)
    assert [*sweep.matrix] == ["benchmark", "size"]
    sweep = load("objective = 'allocations'\ncompare.tolerance = '1%'")
    assert (sweep.objective, sweep.compare.tolerance) == ("allocations", 0.01)


@pytest.mark.parametrize(
    "line",
    [
        "command = ['true']",
        "script = 'true'",
        "parser = 'go-bench'",
        "outputs = ['x']",
        "warmup = 1",
        "idle_timeout = 5",
        "steps.before = 'true'",
        "steps.setup_for = ['benchmark']",
        "matrix.benchmark = ['a']",
        "metrics.x = { regex = 'x' }",
        "retry.failed = 1",
        "suite.args = ['${{ size }}']",
        "suite.path = 'x'",
    ],
)
def test_a_key_that_would_do_nothing_or_harm_is_refused_by_name(line):
    with pytest.raises(Refused, match=f"s.toml: {line.split()[0]}: .*; "):
        load(line)


NAMES = ["test_parse[a,b]", "test_parse[b]", "test_parsea", "Sort<int*>", "Sort<int64>"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*parse*", NAMES[:3]),
        ("test_parse[a,b]", NAMES[:1]),
        ("*[b]", NAMES[1:2]),
        ("test_parse?", NAMES[2:3]),
        ("Sort<int*>", NAMES[3:4]),
        ("parse", []),
    ],
)
def test_patterns(pattern, matched):
    assert [name for name in NAMES if name in Patterns([pattern], NAMES)] == matched
