"""Leaving out the alternatives that lack their words never loses a line that a pattern matches."""

import random
import re

import pytest

from sweepd.model.metrics import log as log_module
from sweepd.plugin import Log, ParseError
from sweepd_plugins.parsers._patterns import branches_of, pattern_for
from sweepd_plugins.parsers._reading import Scan

ATOMS = [*"abab.", r"\.", r"\|", r"\(", r"\x61", "[a|]", "[^]b]", r"[\](]", "(a|b)", "(?:ab|b)"]
ATOMS += ["(?:x(a|b))"]
REPEATS = ["", "", "", "", "?", "*", "+", "+?", "*+", "{2}", "{0,2}", "{2,}", "{,1}", "{1,2}"]
OTHERS = ["|", "$", ".*", ".*", r"\b", "(?!ab)", "(?!(a|b)a)", "(?=.*b)"]


def test_random_patterns_match_the_same_lines():
    chance, left_out = random.Random(0), 0
    for _ in range(1500):
        pattern = ".*" + "".join(
            chance.choice([chance.choice(ATOMS) + chance.choice(REPEATS)] * 3 + [other])
            for other in chance.choices(OTHERS, k=4)
        )
        for _ in range(15):
            line = "".join(chance.choices("aaabbbx.|(", k=chance.randrange(1, 7)))
            shorter = pattern_for([line], branches_of(pattern))
            assert bool(shorter.match(line)) == bool(re.match(pattern, line)), (pattern, line)
            left_out += shorter.pattern == "(?!)"
    assert left_out > 1000


def test_only_the_alternatives_whose_words_are_there_are_tried():
    branches = branches_of(r"Done|.* (avgt|ss) +\d|.* per second")
    assert pattern_for(["a class of 3", "b avgt 4"], branches).pattern == r"Done|.* avgt +\d"


def test_the_detail_of_a_failure_is_found_in_a_later_batch(monkeypatch):
    monkeypatch.setattr(log_module, "_BLOCK", 8)
    with pytest.raises(ParseError, match="Fatal: no disk"):
        list(Scan(Log(b"Fatal:\n" + b"\n" * 20 + b"no disk\n"), {}, fails="Fatal"))
