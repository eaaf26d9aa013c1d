"""What every parser must do, whatever its tool."""

import fnmatch
import random
import re
from collections.abc import Callable, Sequence

import pytest

from sweepd.engine.services.extraction.reading import run_parser
from sweepd.plugin import Log, Metric, ParseError, Parser

_CHATTER = b"warning: cache {cold} at [0], 3 of 4 tries left \xff\n"
_DISGUISES: dict[str, Callable[[bytes], bytes]] = {
    "CRLF": lambda log: log.replace(b"\n", b"\r\n"),
    "colour": lambda log: re.sub(rb"(?<=[ =:])[0-9.,]+", b"\x1b[1;32m\\g<0>\x1b[0m", log),
    "timestamps": lambda log: re.sub(rb"(?m)^(?=.|\n)", b"2031-05-06T07:08:09.123456789Z ", log),
    "chatter": lambda log: _CHATTER + log + b"\n" + _CHATTER,
    "a progress bar": lambda log: b" 10%\r 55%\r100%\r" + log,
}
_JUNK = (
    b"",
    b"\n",
    b" ",
    b"\xff",
    b"\0",
    b"-",
    b",",
    b"9" * 400,
    b"nan",
    b"{",
    b'"',
    b"<",
    b"e999",
)


def _parse(parser: Parser, log: bytes) -> list[Metric]:
    """Parse a log, and return no metrics if it is refused. A crash fails the test."""
    try:
        return run_parser(parser, Log(log), {})
    except ParseError as error:
        if error.__cause__:
            raise AssertionError(f"{error}, on this log: {log!r}") from error.__cause__
        return []


def _figures(parser: Parser, *logs: bytes) -> set[tuple[str, float]]:
    return {(metric.name, metric.value) for log in logs for metric in _parse(parser, log)}


def _line_around(log: bytes, position: int) -> tuple[int, int]:
    start = max(log.rfind(b"\n", 0, position), log.rfind(b"\r", 0, position)) + 1
    end = re.compile(rb"[\r\n]|\Z").search(log, position)
    return start, end.end() if end else len(log)


class ParserContract:
    """The tests that every parser must pass.

    Subclass this, with the fixtures `parser`, `good_logs` and `bad_logs` (lists of bytes).
    """

    trials = 60
    """How many ways each good log is cut, and mangled."""

    def _inside_numbers(self, log: bytes) -> list[int]:
        places = [match.start() for match in re.finditer(rb"(?<=[0-9.,])[0-9.,]", log)]
        return random.Random(0).sample(places, min(self.trials, len(places)))

    def test_a_good_log_gives_declared_figures_and_one_primary(
        self, parser: Parser, good_logs: Sequence[bytes]
    ) -> None:
        assert good_logs
        exact = {figure.name: (figure.unit, figure.better) for figure in parser.figures}
        for log in good_logs:
            metrics = run_parser(parser, Log(log), {})
            assert sum(metric.primary for metric in metrics) == 1
            for metric in metrics:
                if metric.name in exact:
                    assert (metric.unit, metric.better) == exact[metric.name], metric
                else:
                    assert any(fnmatch.fnmatchcase(metric.name, name) for name in exact), metric

    def test_a_bad_log_is_refused(self, parser: Parser, bad_logs: Sequence[bytes]) -> None:
        for log in (*bad_logs, b"", b"\n", _CHATTER, random.Random(0).randbytes(4096)):
            assert not _parse(parser, log), log

    @pytest.mark.parametrize("disguise", _DISGUISES)
    def test_what_containers_and_ci_add_changes_nothing(
        self, parser: Parser, good_logs: Sequence[bytes], disguise: str
    ) -> None:
        for log in good_logs:
            disguised = _DISGUISES[disguise](log)
            assert run_parser(parser, Log(disguised), {}) == _parse(parser, log)

    def test_a_cut_never_gives_half_a_number(
        self, parser: Parser, good_logs: Sequence[bytes]
    ) -> None:
        for log in good_logs:
            intact = _figures(parser, log)
            for position in self._inside_numbers(log):
                if found := _figures(parser, log[:position]) - intact:
                    start, end = _line_around(log, position)
                    whole = _figures(parser, log[:start], log[:end])
                    assert found <= whole, log[start:position]

    def test_a_stray_byte_never_gives_half_a_number(
        self, parser: Parser, good_logs: Sequence[bytes]
    ) -> None:
        for log in good_logs:
            intact = {value for _, value in _figures(parser, log)}
            for position in self._inside_numbers(log):
                damaged = log[:position] + b"\xff" + log[position:]
                metrics = _parse(parser, damaged)
                # A digit can be part of a name, and a damaged name makes another benchmark.
                if new := {each.value for each in metrics if "\ufffd" not in str(each)} - intact:
                    start, end = _line_around(log, position)
                    without = {value for _, value in _figures(parser, log[:start] + log[end:])}
                    assert new <= without, damaged[start:end]

    def test_a_mangled_log_never_crashes_it(
        self, parser: Parser, good_logs: Sequence[bytes]
    ) -> None:
        chance = random.Random(0)
        for log in good_logs:
            for _ in range(self.trials):
                start = chance.randrange(len(log))
                end = start + chance.choice((0, 1, 2, 8, 80, 800))
                elsewhere = log[chance.randrange(len(log)) :][:200]
                _parse(parser, log[:start] + chance.choice((*_JUNK, elsewhere)) + log[end:])
