"""Skipping the lines that are far from a parser's clues changes neither results nor refusals."""

import dataclasses
import json
import re

import pytest

from sweepd.engine.services.extraction.reading import run_parser
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.metrics import sieve
from sweepd.model.metrics.reading import read_rule
from sweepd.model.metrics.rules import MetricRule
from sweepd.plugin import Log, ParseError
from tests.support.parser_logs import PARSER_NAMES, logs_of

REACH = 512
GAP = (b"-" * 15 + b"x" * 112 + b"\n") * (7 * REACH // 128)


@pytest.fixture(autouse=True)
def short_reach(monkeypatch):
    monkeypatch.setattr(sieve, "REACH", REACH)


def outcome(parser, log):
    try:
        return run_parser(parser, Log(log), {})
    except ParseError:
        return None


@pytest.mark.parametrize("name", PARSER_NAMES)
def test_a_long_log_reads_as_if_nothing_was_skipped(name):
    parser = installed_plugins().parsers.get(name)
    thorough = dataclasses.replace(parser, clues=())
    good, bad = logs_of(name, good=True), logs_of(name, good=False)
    assert "".join(Log(GAP + good[0] + GAP).near(parser.clues).chunks()).count("x") < 2 * len(GAP)
    for log in good + bad:
        coloured = re.sub(rb" +", b"\x1b[0m\\g<0>\x1b[1m", log)
        lines = log.splitlines(keepends=True)
        for parts in ([coloured], lines if len(lines) < 100 else [log]):
            spread = GAP + GAP.join(parts) + b"\n" + GAP
            assert outcome(parser, spread) == outcome(thorough, spread), log[:200]
    # A line that says that a run failed counts wherever it stands.
    for line in {line for log in bad for line in log.splitlines(keepends=True)[-12:]}:
        try:
            run_parser(thorough, Log(line), {})
        except ParseError as error:
            if "the run failed" in str(error):
                assert any(clue.encode() in line for clue in parser.clues), line


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_document_is_kept_whole_and_its_surroundings_are_not(indent, ending):
    document = {"before": list(range(5000)), "clue": 1, "after": list(range(5000))}
    raw = GAP + json.dumps(document, indent=indent).encode() + b"\n" + GAP
    near = Log(raw.replace(b"\n", ending)).near(["clue"])
    assert list(near.json()) == [document]
    assert len("".join(near.chunks())) < len(raw)


@pytest.mark.parametrize("offset", range(-4, 2))
def test_a_clue_between_two_pieces_is_found_and_no_line_is_cut(offset):
    before = GAP[: len(GAP) + offset - 1] + b"\n"
    lines = set(Log(b"other item\n" + before + b"clue\n" + GAP, (11, 2 * len(GAP))).lines())
    near = Log(b"other item\n" + before + b"clue\n" + GAP, (11, 2 * len(GAP))).near(["clue"])
    assert "clue" in set(near.lines()) <= lines


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("runs[:2].score", 3),
        ("sum(*[].score)", 3),
        ('"a/b"', 4),
        ("[0]", 5),
        ("runs[?ok].score", 1),
    ],
)
def test_a_json_rule_finds_every_document_of_a_long_log(path, value):
    runs = b'{"runs": [{"score": 1, "ok": true}, {"score": 2}]}\n'
    log = GAP.join([b"", runs, b'{"a\\/b": 4}\n' if "/" in path else b"", b"[5]\n", b""])
    log = log.replace(b"[5]\n", b"") if "sum" in path else log
    rule = MetricRule.model_validate({"json": path, "pick": "sum"})
    assert [each.value for each in read_rule("n", rule, Log(log))] == [value]


def test_an_earlier_result_does_not_stand_in_for_a_long_document_that_is_cut_off():
    log = b'{"score": 1}\n' + GAP + json.dumps({"raw": list(range(5000))}, indent=1).encode()[:-9]
    with pytest.raises(ParseError, match="cut off"):
        read_rule("n", MetricRule.model_validate({"json": "score"}), Log(log))


def test_json_lines_are_all_read_and_a_damaged_one_among_them_is_refused():
    documents = [{"n": n, "text": "x" * (n % 90)} for n in range(9000)]
    log = "".join(json.dumps(each) + "\n" for each in documents).encode()
    assert list(Log(log + GAP * 200 + log).json()) == documents * 2
    with pytest.raises(ParseError, match="damaged on line 9001"):
        list(Log(log + b'{"n": 1,, "text": "and so on"}\n' + log).json())
