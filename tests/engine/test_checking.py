"""What a sweep file expands to, and what is refused before anything runs."""

import textwrap

import pytest

from sweepd.engine.services.settings import load_settings
from sweepd.engine.submit.validate import check_sweep
from sweepd.model.base.errors import Refused
from sweepd.model.config.places import find_config

TRUE = 'command = ["true"]\n'


@pytest.fixture
def check(tmp_path):
    (tmp_path / "config.toml").write_text('state_dir = "state"')
    settings = load_settings(find_config(tmp_path / "config.toml"))
    return lambda text: check_sweep(settings, textwrap.dedent(text), tmp_path / "s.toml")


def planned(definition):
    return list(definition.grid().next_round(0, ()).items)


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("{ range = [1, 3] }", [1, 2, 3]),
        ("{ range = [10, 1, -4] }", [10, 6, 2]),
        ("{ range = [0.1, 0.3, 0.1] }", [0.1, 0.2, 0.3]),
        ('[3.10, 3.1, "007", 16777216, true, 1e3]', ["3.10", 3.1, "007", 16777216, True, "1e3"]),
        ('{ glob = "*.txt" }', ["a.txt", "b.txt"]),
        ('{ lines = "a.txt" }', ["x y", "z"]),
    ],
)
def test_axes(check, tmp_path, axis, values):
    for name in ("b.txt", "a.txt"):
        (tmp_path / name).write_text("x y\n\nz\n")
    found = [item.params["n"] for item in planned(check(f"{TRUE}[matrix]\nn = {axis}"))]
    assert [(value, type(value)) for value in found] == [(value, type(value)) for value in values]


def test_tables_move_together_and_excludes_keep_indexes_dense(check):
    items = planned(
        check("""
            command = ["true"]
            exclude = [{ a = 1, n = "2" }]
            [matrix]
            pair = [{ a = 1, b = "x" }, { a = 2, b = "y" }]
            n = [1, 2]
        """)
    )
    assert [(item.offset, *item.params.values()) for item in items] == [
        (0, 1, "x", 1),
        (1, 2, "y", 1),
        (2, 2, "y", 2),
    ]


def test_indexes_follow_the_file_while_repetitions_interleave(check):
    definition = check(f"{TRUE}repetitions = 6\n[candidates]\nc = [0, 1, 2, 3]")
    items = planned(definition)
    assert all(item.offset == item.params["c"] * 6 + item.repetition for item in items)
    assert [item.repetition for item in items] == [n // 4 for n in range(24)]
    assert (
        len({tuple(item.params["c"] for item in items[at : at + 4]) for at in range(0, 24, 4)}) > 1
    )
    assert planned(definition) == items


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "command: is required"),
        ('comand = ["true"]', "comand: unknown key; did you mean 'command'"),
        ('command = "ls -l"', "command: .*use `script`"),
        (TRUE + "[kubernets]", "did you mean 'kubernetes'"),
        (TRUE + "[retry]\nfaild = 1", "retry.faild: unknown key; did you mean 'failed'"),
        (TRUE + "[cache]\nmax_ag = 1", "cache.max_ag: unknown key; did you mean 'max_age'"),
        (TRUE + "[local]\ncpu = 1", "local.cpu: unknown key; did you mean 'cpus'"),
        (TRUE + 'script = "true"', "script: cannot stand beside"),
        (TRUE + 'repetitions = "3"', "repetitions: must be a whole number"),
        (TRUE + "repetitions = true", "repetitions: must be a whole number"),
        (TRUE + 'timeout = "soon"', "timeout: is not a duration"),
        (TRUE + "timeout = nan", "timeout: is not a duration"),
        (TRUE + 'executor = "locl"', "executor: .*did you mean 'local'"),
        (TRUE + 'parser = "fi0"', "parser: .*did you mean 'fio'"),
        ('script = "echo ${{ n }}"\n[matrix]\nn = [1]', r'script: .*write "\$n"'),
        ('command = ["${{ m }}"]\n[matrix]\nmm = [1]', "command: .*did you mean 'mm'"),
        (TRUE + "[matrix]\nPATH = [1]", "matrix.PATH: PATH would steer"),
        (TRUE + "[matrix]\nLD_PRELOAD = [1]", "would steer"),
        (TRUE + "[env]\nSWEEPD_OUT = 1", "env.SWEEPD_OUT: sweepd sets"),
        (TRUE + '[matrix]\n"a-b" = [1]', "cannot be a variable"),
        (TRUE + "[vars]\nn = 1\n[matrix]\nn = [1]", "is taken by matrix.n"),
        (TRUE + "[matrix]\nn = []", "matrix.n: is empty.*allow_empty"),
        (TRUE + '[matrix]\nn = { glob = "*.no" }', "matches nothing"),
        (TRUE + '[matrix]\nn = { csv = "no.csv" }', "matrix.n: .*no.csv: cannot read"),
        (TRUE + '[matrix]\nn = [1, "1"]', "twice"),
        (TRUE + "[matrix]\nn = [{ a = 1 }, { b = 1 }]", "differ in 'a'"),
        (TRUE + "[matrix]\nn = { range = [1, 1e18] }", "limit of 10,000,000"),
        (
            TRUE + "[matrix]\na = { range = [1, 9999] }\nb = { range = [1, 9999] }",
            "99,980,001 items",
        ),
        (TRUE + "exclude = [{ m = 1 }]\n[matrix]\nn = [1]", r"exclude\[0\].m: is not a parameter"),
        (TRUE + "exclude = [{ n = 1 }]\n[matrix]\nn = [1]", "leaves no items"),
        (TRUE + "min_successes = 2", "min_successes: is more than the 1 items"),
        (TRUE + "min_success_ratio = 1.5", "min_success_ratio: must be less than or equal to 1"),
        (TRUE + r'source.git = "a\u0000"', "source.git: holds a NUL"),
        (TRUE + f'inputs = ["{"x" * 300}"]', "inputs: .*matches nothing"),
        (TRUE + f'matrix.n.lines = "{"x" * 300}"', "matrix.n: .*cannot read it"),
        (TRUE + 'outputs = ["../x"]', "not inside"),
        (TRUE + 'inputs = ["no.txt"]', "inputs: 'no.txt' matches nothing"),
        (TRUE + 'inputs = ["s3://b/k"]', "needs S3"),
        (TRUE + '[secrets]\nA = "db"', "secrets.A: .*has no secret 'db'"),
        (TRUE + 'objective = "wal_time"', "did you mean 'wall_time'"),
        (TRUE + "[candidates]\nc = [1]\n[metrics.a]\nregex = '(.)'", "metrics.a.better: is needed"),
        (
            TRUE + "[candidates]\nc = [1]\n[metrics]\na.regex = '(.)'\nb.regex = '(.)'",
            "objective: say which",
        ),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_fix(check, text, message):
    with pytest.raises(Refused, match=f"s.toml: .*{message}"):
        check(text)


def test_an_error_never_echoes_a_value(check):
    with pytest.raises(Refused) as refusal:
        check(TRUE + '[retry]\npassword = "hunter2"')
    assert "hunter2" not in str(refusal.value)
