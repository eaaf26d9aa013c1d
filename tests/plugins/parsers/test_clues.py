"""Skipping the lines that are far from a parser's clues changes neither results nor refusals."""

import dataclasses
import json
import random

import pytest

from sweepd.engine.services.extraction.reading import run_parser
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.metrics import sieve
from sweepd.plugin import Log, ParseError
from tests.support.parser_logs import PARSER_NAMES, logs_of

REACH = 2048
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
    parser, chance = installed_plugins().parsers.get(name), random.Random(name)
    thorough = dataclasses.replace(parser, clues=())
    good, bad = logs_of(name, good=True), logs_of(name, good=False)
    assert "".join(Log(GAP + good[0] + GAP).near(parser.clues).chunks()).count("x") < 2 * len(GAP)
    for log in good + bad:
        lines = log.splitlines(keepends=True)
        for cut in (0, chance.randrange(len(lines))):
            spread = GAP.join([b"", b"".join(lines[:cut]), b"".join(lines[cut:]) + b"\n", b""])
            assert outcome(parser, spread) == outcome(thorough, spread), lines[cut]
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
