"""Axes whose files a step makes, and what `check` says of steps."""

import pytest

from sweepd.engine.submit import validate
from sweepd.model.base.errors import Refused
from sweepd.model.run.options import Options


def params(daemon, run):
    assert run["phase"] == "succeeded", run["reason"]
    return [tuple(item["params"].values()) for item in daemon.items(run["id"])]


def test_an_axis_is_read_when_its_step_has_ended(daemon):
    text = """
        script = 'cat "$SWEEPD_BUILT/$chunk"'
        steps.build = 'cd "$SWEEPD_BUILT"; mkdir c; touch c/a c/b; printf "n,m\\n1,2\\n" > rows'
        matrix.chunk = { glob = "$SWEEPD_BUILT/c/*", after = "build" }
        matrix.row = { csv = "$SWEEPD_BUILT/rows", after = "build" }
        env.N = "${{ n }}"
    """
    for _ in ("built", "reused"):
        assert params(daemon, daemon.run(text)) == [("c/a", "1", "2"), ("c/b", "1", "2")]
    assert "is not a parameter" in daemon.run(text.replace("{{ n }}", "{{ x }}"))["reason"]


def test_each_setup_has_its_own_values(daemon):
    run = daemon.run("""
        script = 'grep -x "$part" parts'
        steps.setup = 'seq "$scale" > parts'
        steps.setup_for = ["scale"]
        matrix.scale = [2, 1]
        matrix.part = { lines = "parts", after = "setup" }
    """)
    assert params(daemon, run) == [(2, "1"), (2, "2"), (1, "1")]
    assert len(daemon.get(f"/runs/{run['id']}/results")["workloads"]) == 3


def test_an_axis_that_was_read_too_early_does_not_pass(daemon):
    text = "command = ['true']\nsteps.setup = 'touch a.part b.part'\nmatrix.f.glob = '*.part'"
    assert (
        'add `after = "setup"`' in daemon.cli("run", daemon.write("s.toml", text), status=2).stderr
    )
    daemon.write("a.part", "")
    run = daemon.run(text)
    assert run["phase"] == "failed" and "setup has since added 1 to its values" in run["reason"]
    assert daemon.run(text)["warnings"] == []
    [warning] = daemon.run(text.replace("touch a.part", "rm"))["warnings"]
    assert "had 2 values" in warning and "after setup it has 1" in warning


def define(steps):
    text = f"command = ['true']\nmatrix.opt = [1]\nenv.FLAGS = '-O${{{{ opt }}}}'\n{steps}"
    return validate.define(validate.read_sweep(text, "s.toml"), None, Options(), None)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("steps.build = 'make O=\"$opt\"'", r'uses \$opt.*add `build_for = \["opt"\]`'),
        ("steps.build = 'make $FLAGS'", r"uses \$FLAGS, but is not run for each value of opt"),
        ("steps.teardown = 'rm ${opt}.db'", r'add `setup_for = \["opt"\]`'),
        ("steps.setup = 'make ${{ opt }}'", r'write "\$opt", and add `setup_for = \["opt"\]`'),
        ("steps = { build = 'x', build_for = ['op'] }", "did you mean 'opt'"),
        ("steps.build_for = ['opt']", "needs `build`"),
        ("matrix.f = { glob = '*', after = 'setup' }", "there is no steps.setup"),
        ("matrix.f = { glob = '*', after = 'teardown' }", 'must be "build" or "setup"'),
    ],
)
def test_a_step_that_cannot_work_is_refused(steps, message):
    with pytest.raises(Refused, match=message):
        define(steps)


@pytest.mark.parametrize(
    "script",
    [
        "for opt in 1 2; do make $opt; done",
        "opt=3; make $opt",
        "make ${opt:-2} $optimise",
        "awk '{ print $opt }' # $opt",
        'echo "\\$opt"',
        ". ./settings; make $opt",
    ],
)
def test_a_step_may_have_a_variable_of_its_own_with_a_parameters_name(script):
    assert define(f"steps.setup = '''\n{script}\n'''").sweep.steps.setup
