"""The JUnit reports that items left, failed ones too: tests by name, and all in one file."""

import itertools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring
from xml.sax.saxutils import quoteattr

from sweepd import api
from sweepd.analysis.sheets import printable
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import label
from sweepd.model.run.plan import index_of, plan_stages
from sweepd.store import files, items, runs
from sweepd.store.database import Database, Row

MAX_REPORT_BYTES = 32 * 2**20
MAX_ITEMS_WITH_NAMED_TESTS = 200
MAX_NAMED_TESTS = 1000
_MESSAGE_CHARACTERS = 200
_ROOT = re.compile(rb"<(testsuites?)[\s>]")
_FAILURES, _FLAKES = ("failure", "error"), ("flakyFailure", "flakyError")


class _Reports:
    def __init__(self, services: Services, run: int, name: str | None) -> None:
        self._blobs, self._db = services.blobs, services.reader()
        stage = plan_stages(runs.definition(self._db, run))[runs.stage(self._db, run, name).name]
        self.stage, self.definition, self.ids = stage.name, stage.definition, stage.ids
        sweep = self.definition.sweep
        self.are_parsed = sweep.parser == "junit"
        self._parsed = files.OUTPUTS + sweep.parser_file if sweep.parser_file else files.LOG

    def of_item(self, row: Row) -> tuple[list[Element], list[str]]:
        """Returns an item's last suites, with flaky tests marked, and why any are missing."""
        run, index, last = items.result_attempt(row)
        if run is None:
            return [], []
        suites, faults = self._of_attempt(run, index, last)
        passed = {
            _name(case): case for case in _cases(suites) if not _first(case, "skipped", *_FAILURES)
        }
        for number in range(last) if passed else ():
            for case in _cases(self._of_attempt(run, index, number)[0]):
                for failure in _first(case, *_FAILURES) if _name(case) in passed else ():
                    failure.tag = _FLAKES[_FAILURES.index(failure.tag)]
                    passed[_name(case)].append(failure)
        return suites, faults

    def _of_attempt(self, run: int, index: int, number: int) -> tuple[list[Element], list[str]]:
        suites: list[Element] = []
        faults = []
        for name, file in sorted(files.of_attempt(self._db, run, index, number).items()):
            if name.endswith(".xml") or (self.are_parsed and name == self._parsed):
                try:
                    suites += self._read(file)
                except (SweepdError, OSError, ParseError, ValueError, LookupError) as error:
                    faults.append(f"{name.removeprefix(files.OUTPUTS)} cannot be read: {error}")
        return suites, faults

    def _read(self, file: files.File) -> list[Element]:
        from defusedxml.ElementTree import fromstring

        chunks = iter(self._blobs.read(file))
        start = next(chunks, b"")
        if file.name != files.LOG and not _ROOT.search(start):
            return []
        if file.size > MAX_REPORT_BYTES:
            raise ValueError(f"it is over {MAX_REPORT_BYTES >> 20} MiB")
        content = b"".join([start, *chunks])
        texts = _reports_in(content) if file.name == files.LOG else [content]
        roots: Iterator[Element] = (fromstring(text, forbid_dtd=True) for text in texts)
        return [suite for root in roots for suite in _suites(root)]


def _reports_in(log: bytes) -> Iterator[bytes]:
    at = 0
    while root := _ROOT.search(log, at):
        closing = b"</%b>" % root[1]
        at = end + len(closing) if (end := log.find(closing, root.end())) >= 0 else len(log)
        yield log[root.start() : at]


def _suites(root: Element) -> list[Element]:
    """Returns a report's suites. Node's runner, for one, puts cases right under `testsuites`."""
    if root.tag == "testsuites" and root.find("testcase") is not None:
        root.tag = "testsuite"
    return [root] if root.tag == "testsuite" else root.findall("testsuite")


def _cases(suites: list[Element]) -> Iterator[Element]:
    return (case for suite in suites for case in suite.iter("testcase"))


def _name(case: Element) -> tuple[str, str]:
    return case.get("classname", ""), case.get("name", "")


def _first(case: Element, *tags: str) -> list[Element]:
    return [child for child in case if child.tag in tags][:1]


def troubled_tests(services: Services, run: int, stage: str | None = None) -> api.Tests | None:
    """Names the tests that failed, and those that passed only when they were tried again."""
    reports, db = _Reports(services, run, stage), services.reader()
    sweep, record = reports.definition.sweep, runs.view(runs.get(db, run))
    has_trouble = record["counts"]["failed"] or record["flaky"]
    if not (reports.are_parsed or (has_trouble and (sweep.outputs or sweep.optional_outputs))):
        return None
    rows = (
        row for row in items.each(db, run, ids=reports.ids) if _is_troubled(row, reports.are_parsed)
    )
    tests: api.Tests = {"failed": [], "flaky": [], "is_whole": True}
    for row in itertools.islice(rows, MAX_ITEMS_WITH_NAMED_TESTS):
        for case in _cases(reports.of_item(row)[0]):
            failures = _first(case, *_FAILURES)
            named = tests["failed"] if failures else tests["flaky"]
            for cause in failures or _first(case, *_FLAKES):
                tests["is_whole"] &= len(named) < MAX_NAMED_TESTS
                if len(named) < MAX_NAMED_TESTS:
                    named.append(_view(row, case, cause))
    tests["is_whole"] &= next(rows, None) is None
    return tests if tests["failed"] or tests["flaky"] else None


def _is_troubled(row: Row, has_figures: bool) -> bool:
    """Tells whether an item may have failed tests, which even one that exits with 0 can."""
    if row["state"] == "failed" or row["attempts"]:
        return True
    metrics = items.unpack_metrics(row["metrics"]) if has_figures else ()
    return any(metric.value for metric in metrics if metric.name in ("failures", "errors"))


def _view(row: Row, case: Element, cause: Element) -> api.NamedTest:
    message = (cause.get("message") or cause.text or "").strip().partition("\n")[0]
    classname, name = _name(case)
    return {
        "index": index_of(row["idx"]),
        "params": json.loads(row["params"]),
        "classname": classname,
        "name": name,
        "message": message[:_MESSAGE_CHARACTERS],
    }


def merged_report(services: Services, run: int, stage: str | None = None) -> Iterator[bytes]:
    """Merges the items' reports into one, and raises any refusal before the first byte.

    The report starts with totals, so its suites wait in a temporary file.
    """
    reports, totals = _Reports(services, run, stage), Counter[str]()
    sweep = printable(reports.definition.file.name)
    spool = tempfile.TemporaryFile()  # noqa: SIM115 - returned open
    for suite in _all_suites(services.reader(), run, reports, sweep):
        counts = _counts(suite)
        suite.attrib |= {name: str(count) for name, count in counts.items()}
        totals.update(counts)
        spool.write(tostring(suite, encoding="utf-8").rstrip() + b"\n")
    counted = "".join(f' {name}="{count}"' for name, count in totals.items())
    head = f"<testsuites name={quoteattr(f'{sweep}, run {run}')}{counted}>\n"
    return _framed(b'<?xml version="1.0" encoding="utf-8"?>\n' + head.encode(), spool)


def _framed(head: bytes, spool: IO[bytes]) -> Iterator[bytes]:
    with spool:
        spool.seek(0)
        yield head
        yield from iter(lambda: spool.read(2**18), b"")
        yield b"</testsuites>\n"


def _all_suites(db: Database, run: int, reports: _Reports, sweep: str) -> Iterator[Element]:
    """The items that have no rows are one error, or a run that stopped early could look green."""
    unlisted = runs.progress(db, run).counts_of(reports.stage).total
    for row in items.each(db, run, ids=reports.ids):
        unlisted -= 1
        yield from _suites_to_merge(reports, row, sweep)
    if unlisted > 0:
        suite = Element("testsuite", name=sweep)
        case = SubElement(suite, "testcase", classname=sweep, name="other items")
        SubElement(case, "error", message=f"{unlisted:,} of the items did not begin")
        yield suite


def _suites_to_merge(reports: _Reports, row: Row, sweep: str) -> list[Element]:
    """Returns an item's suites, with a case for the item if it left none or hid its failure."""
    suites, faults = reports.of_item(row)
    if not all(map(_is_shallow, suites)):
        suites, faults = [], ["its report is nested too deeply"]
    params = printable(label(json.loads(row["params"])))
    for suite in suites if params else ():
        suite.set("name", f"{suite.get('name', '')} [{params}]".strip())
    if row["state"] != "succeeded" and not any(_first(c, *_FAILURES) for c in _cases(suites)):
        faults.insert(0, row["reason"] or "it has not ended")
    if faults or not suites:
        own = Element("testsuite", name=sweep)
        name = params or "item"
        if row["repetition"]:
            name += f" #{row['repetition']}"
        case = SubElement(own, "testcase", classname=sweep, name=name)
        for metric in items.unpack_metrics(row["metrics"]):
            if metric.name == "wall_time":
                case.set("time", f"{metric.value:.3f}")
        if faults:
            tag = "failure" if row["state"] == "failed" else "error"
            SubElement(case, tag, message=printable("; ".join(faults)))
        suites.append(own)
    for suite in suites:
        suite.set("id", str(index_of(row["idx"])))
        suite.tail = None
    return suites


def _is_shallow(suite: Element) -> bool:
    """Tells whether a suite is shallow enough to write, since writing XML recurses."""
    level = [suite]
    for _ in range(100):
        level = [child for element in level for child in element]
    return not level


def _counts(suite: Element) -> dict[str, int]:
    verdicts = Counter(
        next((child.tag for child in _first(case, *_FAILURES, "skipped")), "passed")
        for case in suite.iter("testcase")
    )
    failed = {"failures": verdicts["failure"], "errors": verdicts["error"]}
    return {"tests": verdicts.total(), **failed, "skipped": verdicts["skipped"]}
