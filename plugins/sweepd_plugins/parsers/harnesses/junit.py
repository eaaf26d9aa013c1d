"""JUnit XML."""

import functools
import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    Namesakes,
    by_name,
    count,
    seconds,
    with_primary,
)

FIGURES = by_name(
    seconds("suite_time", "Time of all suites"),
    count("tests", "higher", "Test cases"),
    count("passed", "higher", "Those that passed"),
    count("failures", "lower", "Those that failed"),
    count("errors", "lower", "Those that could not run to their end"),
    count("skipped", "lower", "Those that were skipped"),
    seconds("test_time", "Time of one test, for the 1,000 slowest that passed"),
)
_SLOWEST = 1000
_VERDICTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
_ROOT = r"<testsuites?[\s>]"
_SUITE_END = r"</testsuites?\s*>|<testsuites?\s[^<>]*/>"
_EITHER_WAY = r"[1-9]\d{0,2},\d{3}"
_MAX_TAG = 1 << 20


@dataclass
class _Open:
    """An element that has begun: its own time if it states one, and that of its children."""

    tag: str
    attributes: dict[str, str]
    inner_time: float = 0.0
    verdict: str = "passed"


class _Tally:
    """The target of an XML parser. It keeps no tree and no text, so any size of report fits."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.is_timed = False
        self.open: list[_Open] = []
        self.counts = dict.fromkeys(("tests", "passed", *_VERDICTS.values()), 0)
        self.time = 0.0
        self.reports = 0
        self.slowest: list[tuple[float, int, dict[str, str]]] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in _VERDICTS and self.open and self.open[-1].verdict == "passed":
            self.open[-1].verdict = _VERDICTS[tag]
        self.open.append(_Open(tag, attributes))
        if attributes.get("status") in ("notrun", "disabled"):
            self.open[-1].verdict = "skipped"

    def end(self, tag: str) -> None:
        element = self.open.pop()
        if tag not in ("testcase", "testsuite", "testsuites"):
            return
        stated = element.attributes.get("time")
        time = (self._seconds(stated) if stated else 0) or element.inner_time
        self.is_timed |= bool(stated)
        if tag == "testcase":
            self._count(element, time)
        if self.open:
            self.open[-1].inner_time += time
        else:
            self.time += time
            self.reports += 1

    def _seconds(self, printed: str) -> float:
        is_grouped = re.fullmatch(_EITHER_WAY, printed) and self._decimal_mark == "."
        return FIGURES["test_time"].of(printed.replace(",", "") if is_grouped else printed).value

    @functools.cached_property
    def _decimal_mark(self) -> str:
        # Surefire writes 1,024 for 1024 s, and in some locales for 1.024 s.
        for piece in _pieces(self._log):
            for printed in re.findall(r"\stime=[\"']([\d.,]+)", piece):
                marks: list[str] = re.findall(r"[.,]", printed)
                if marks and not re.fullmatch(_EITHER_WAY, printed):
                    return "." if marks[-2:] == [",", ","] else marks[-1]
        raise ParseError(
            "a time like 1,024 could have a decimal comma or a thousands separator, and no other "
            "time in the report shows which; have the runner write them with a point"
        )

    def _count(self, case: _Open, time: float) -> None:
        self.counts["tests"] += 1
        self.counts[case.verdict] += 1
        if case.verdict == "passed" and case.attributes.get("time"):
            names = {"test": case.attributes.get("name"), "class": case.attributes.get("classname")}
            suite = self.open[-1].attributes.get("name") if self.open else None
            names["suite"] = None if suite == names["class"] else suite
            labels = {label: name for label, name in names.items() if name}
            keep = heapq.heappush if len(self.slowest) < _SLOWEST else heapq.heappushpop
            keep(self.slowest, (time, self.counts["tests"], labels))


def _pieces(log: Log) -> Iterator[str]:
    """Divide the text wherever a report could end, and never inside a tag."""
    held = ""
    for chunk in log.chunks():
        text, held = held + chunk, ""
        opening = text.rfind("<")
        if opening > text.rfind(">") and len(text) - opening < _MAX_TAG:
            text, held = text[:opening], text[opening:]
        start = 0
        for boundary in re.finditer(_SUITE_END, text):
            yield text[start : boundary.end()]
            start = boundary.end()
        yield text[start:]
    yield held


def parse(log: Log) -> Iterator[Metric]:
    from defusedxml import ElementTree

    tally, xml, reports_before = _Tally(log), None, 0
    for piece in _pieces(log):
        if xml is None:
            # Starting at the root passes over any DTD, so no entity is ever defined or fetched.
            if not (root := re.search(_ROOT, piece)):
                continue
            piece, reports_before = piece[root.start() :], tally.reports
            xml = ElementTree.XMLParser(target=tally, forbid_dtd=True)
        try:
            xml.feed(piece)
        except ElementTree.ParseError as error:
            raise ParseError(f"the XML is damaged: {error} of the report") from None
        if tally.reports > reports_before:
            xml = None
    if xml is not None:
        raise ParseError("the XML is cut off")
    if not tally.reports:
        return
    if tally.counts["tests"] == tally.counts["skipped"]:
        raise ParseError("no test ran")
    totals = {"suite_time": tally.time} if tally.is_timed else {}
    yield from with_primary(FIGURES[name].of(n) for name, n in {**totals, **tally.counts}.items())
    namesakes = Namesakes()
    for time, _, labels in sorted(tally.slowest, key=lambda case: case[1]):
        yield FIGURES["test_time"].of(time, "", namesakes.numbered(labels))


PARSER = Parser(
    name="junit",
    parse=parse,
    clues=["<", ">"],
    figures=[*FIGURES.values()],
    description="It adds up one or more JUnit XML reports. The labels of `test_time` are `test`, "
    "`class` and, unless that is the class, `suite`. Failed tests are figures, so "
    "give `failures` a `max`. A report in which no test ran is an error. The primary "
    "is `suite_time`, or `tests` if nothing was timed.",
)
