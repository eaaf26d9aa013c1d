import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepd.engine.services.plugins import installed_plugins
from sweepd.plugin import Figure, ParseError, Parser
from sweepd.testing.parser import ParserContract
from tests.support.parser_logs import PARSER_NAMES, logs_of, parse


class TestBuiltIn(ParserContract):
    trials = 100

    @pytest.fixture(params=PARSER_NAMES)
    def parser(self, request):
        return installed_plugins().parsers.get(request.param)

    @pytest.fixture
    def good_logs(self, parser):
        return logs_of(parser.name, good=True)

    @pytest.fixture
    def bad_logs(self, parser):
        return logs_of(parser.name, good=False)


@pytest.mark.parametrize(
    "check",
    [
        ParserContract.test_a_cut_never_gives_half_a_number,
        ParserContract.test_a_stray_byte_never_gives_half_a_number,
        ParserContract.test_a_mangled_log_never_crashes_it,
    ],
)
def test_the_contract_catches_a_careless_parser(check):
    score = Figure("score", "count", "higher", "")

    def careless(log):
        return [score.of(re.search(r"score (\d+)", "".join(log.chunks()))[1], primary=True)]

    with pytest.raises(AssertionError):
        check(ParserContract(), Parser(name="careless", parse=careless), [b"score 123456\n"])


def assert_no_crash(parser, log):
    try:
        metrics = parse(parser, log)
    except ParseError as error:
        assert error.__cause__ is None
    else:
        json.dumps(
            [metric.to_json() for metric in metrics], allow_nan=False, ensure_ascii=False
        ).encode()


@pytest.mark.parametrize("parser", PARSER_NAMES)
@settings(max_examples=40)
@given(data=st.data())
def test_lines_dropped_repeated_and_reordered_never_crash_a_parser(parser, data):
    lines = b"".join(logs_of(parser, good=True)).splitlines(keepends=True)
    stretch = st.tuples(st.integers(0, len(lines)), st.integers(1, 40))
    stretches = data.draw(st.lists(stretch, min_size=1, max_size=5))
    assert_no_crash(parser, b"".join(b"".join(lines[at : at + n]) for at, n in stretches))


@pytest.mark.parametrize("parser", PARSER_NAMES)
@settings(max_examples=40)
@given(data=st.data())
def test_odd_values_in_place_of_numbers_never_crash_a_parser(parser, data):
    log = data.draw(st.sampled_from(logs_of(parser, good=True)))
    odd = [b"0", b"-1", b"NaN", b"1e999", b"null", b"[]", b'"\\ud800"', b"9" * 5000, b"true"]
    value, every = data.draw(st.sampled_from(odd)), data.draw(st.integers(1, 30))
    numbers = iter(range(data.draw(st.integers(0, 30)), 10**6))
    assert_no_crash(
        parser, re.sub(rb"\d+(?:\.\d+)?", lambda m: m[0] if next(numbers) % every else value, log)
    )
