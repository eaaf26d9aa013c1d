"""A log that was saved as UTF-16, or pasted, gives the same figures or says why it cannot."""

import re

import pytest

from sweepd.engine.services.extraction.reading import run_parser
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.metrics.reading import read_rule
from sweepd.model.metrics.rules import MetricRule
from sweepd.plugin import Log, ParseError
from tests.support.parser_logs import PARSER_NAMES, logs_of


def parsed(name, log):
    return run_parser(installed_plugins().parsers.get(name), Log(log), {})


def saved(text, encoding="utf-16-le"):
    return Log(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", PARSER_NAMES)
def test_every_parser_reads_utf_16(name, encoding):
    parser = installed_plugins().parsers.get(name)
    for log in logs_of(name, good=True):
        text = "".join(Log(log).chunks())
        assert run_parser(parser, saved(text, encoding), {}) == parsed(name, log)


@pytest.mark.parametrize("rule", [{"json": "score"}, {"regex": r"(\d+)"}])
def test_a_rule_reads_the_last_whole_number_in_a_long_utf_16_log(rule):
    other = "nothing of note here\n" * 20_000
    log = saved('{"score": 1}\n' + other + '{"score": 250}\n' + other)
    assert [each.value for each in read_rule("n", MetricRule.model_validate(rule), log)] == [250]


@pytest.mark.parametrize(
    "log", ['{"ops": 12}\n'.encode("utf-16-le"), '{"ops": 12}\n'.encode("utf-16")[:-1]]
)
def test_utf_16_with_no_mark_or_half_a_character_is_named_as_the_cause(log):
    with pytest.raises(ParseError, match=r"UTF-16.*save it as UTF-8"):
        parsed("json", log)


@pytest.mark.parametrize("name", PARSER_NAMES)
def test_no_break_spaces_in_a_report_lose_no_figure(name):
    for log in logs_of(name, good=True):
        text = "".join(Log(log).chunks())
        if not re.search(r'[{\[]\s*"|<testsuite', text):
            pasted = re.sub(r"(?<!\d) | (?!\d)", "\xa0", text).encode()
            assert parsed(name, pasted) == parsed(name, log)


def test_a_no_break_space_between_digits_stays():
    assert list(Log("1\xa0200\xa0ms\n".encode()).lines()) == ["1\xa0200 ms"]


def test_hyperfines_last_line_of_one_space_needs_no_newline():
    log = next(log for log in logs_of("hyperfine", good=True) if b" runs\n" in log)
    log = log[: log.index(b" runs\n")] + b" runs\n "
    assert parsed("hyperfine", log) == parsed("hyperfine", log + b"\n")


def test_spaces_around_a_quantity_in_json_do_not_hide_it():
    assert parsed("json", b'{"p99": " 950 us "}') == parsed("json", b'{"p99": "950 us"}')


def test_a_k6_row_whose_tick_was_lost_is_not_passed_over():
    log = next(log for log in logs_of("k6", good=True) if re.search(r"✓ \w+\.\.\.", log.decode()))
    with pytest.raises(ParseError, match="cannot be read"):
        parsed("k6", re.sub(r"✓(?= \w+\.\.\.)", "?", log.decode()).encode())
