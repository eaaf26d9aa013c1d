"""What counts as a command, and what a comment keeps when it is too long."""

import pytest

from sweepd.analysis.answers import Comparison
from sweepd.engine.pulls.polling import commands_in
from sweepd.engine.pulls.standing import status
from sweepd.engine.submit.validate import read_sweep
from sweepd.model.base.errors import Refused
from sweepd.model.history.series import Slowdown


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("Fine.\r\n/sweepd run ABC \r\n/sweepd accept", [("run", "abc"), ("accept", "")]),
        ("```\ncode\n```\n/sweepd run", [("run", "")]),
        ("/sweepd run `abc`", [("run", "abc")]),
        ("/sweepd run it now\n/sweepd", [("unknown", "")] * 2),
        ("> /sweepd run\n    /sweepd run\nWrite /sweepd run\n`/sweepd run`\n/sweepdx", []),
        ("````\n```\n/sweepd run\n~~~~\n/sweepd run", []),
        ("<!--\n/sweepd run\n-->/sweepd run\n<PRE>\n/sweepd run\n</pre>", []),
    ],
)
def test_a_command_starts_a_line_of_prose(body, found):
    assert commands_in(body) == found


def entry(name, verdict, change=0.1, **more):
    levels = {"base": 1, "head": 1 + change, "low": change - 0.02, "high": change + 0.02}
    title = {"metric": name, "name": name, "labels": {}, "params": {}, "unit": "s"}
    return (
        title
        | levels
        | {"better": "lower", "change": change, "pairs": 6, "verdict": verdict}
        | more
    )


def test_a_long_comment_drops_unchanged_rows_first():
    rows = [entry(f"{n}{'@' * 5000}", "same") for n in range(3000)] + [entry("culprit", "worse")]
    answer = {"verdict": "worse", "base": "a", "head": "b", "failure": None, "failed_items": 0}
    text = Comparison(
        answer | {"comparisons": rows, "others": [], "added": [], "missing": []}
    ).comment()
    assert len(text.encode()) <= 50_000 and text.startswith("**b against a: worse**")
    assert "| culprit |" in text.split("<details>")[0] and "more rows are not shown" in text
    assert (
        len(status("a", "error", "\U0001f600\n" * 500, None, is_advisory=False).description) == 140
    )


def test_an_acceptance_covers_only_what_was_shown_to_be_worse():
    shown = [
        entry("cpu_time", "worse"),
        entry("noise", "undecided", 0.01),
        entry("gain", "better", -0.3),
    ]
    slowdown = Slowdown.of(shown)
    assert slowdown.covers({}, "wall_time", {}, 0.14)
    assert not slowdown.covers({}, "wall_time", {}, 0.16)
    assert not slowdown.covers({}, "wall_time", {}, None)
    assert not slowdown.covers({"size": 1}, "wall_time", {}, 0.1)
    assert not any(slowdown.covers({}, name, {}, 0.01) for name in ("noise", "gain"))


@pytest.mark.parametrize(
    ("repositories", "fault"),
    [(["a/../b"], r"triggers\[0\].repository: must be"), (["a/b", "a/c"], "keep one")],
)
def test_a_bad_trigger_is_refused(repositories, fault):
    table = '[[triggers]]\ntype = "pull-requests"\nforge = "work"\nrepository = "{}"\n'
    with pytest.raises(Refused, match=fault):
        read_sweep(
            'script = "true"\nsource.git = "."\n' + "".join(map(table.format, repositories)),
            "a.toml",
        )
