"""Runs a sweep's parser and rules. Either may hang, so the daemon leaves this to a worker."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sweepd.engine.services.extraction.prefixes import read_unwrapped
from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import excerpt
from sweepd.model.metrics.reading import (
    MAX_METRICS,
    LogPart,
    NothingFound,
    join_parts,
    read_rule,
    settle_parsed,
)
from sweepd.model.metrics.rules import MetricRule, ParsingRules

if TYPE_CHECKING:
    from sweepd.plugin import Parser


@dataclass(frozen=True)
class Request:
    rules: ParsingRules
    log: bytes | Path
    span: tuple[int, int] | None
    files: Mapping[str, bytes | Path]
    parts: Sequence[LogPart] = ()

    def read(self, file: str | None, reader: Callable[[Log], list[Metric]]) -> list[Metric]:
        """Returns what the reader finds in that output file, or else in the log."""
        if file:
            return reader(Log(self.files[file]))
        return self._read_parts(reader) if self.parts else reader(Log(self.log, self.span))

    def _read_parts(self, reader: Callable[[Log], list[Metric]]) -> list[Metric]:
        """Reads each part of the log. Some, such as a server's, may have no figure, but not all."""
        found: list[tuple[LogPart, Metric]] = []
        absence = None
        for part in self.parts:
            try:
                found += [(part, each) for each in reader(Log(self.log, (part.start, part.end)))]
            except NothingFound as error:
                absence = error
            except ParseError as error:
                raise ParseError(f"{part}: {error}") from None
            if len(found) > MAX_METRICS:
                raise ParseError(f"there are over {MAX_METRICS:,} figures; run fewer benchmarks")
        if absence and not found:
            raise absence
        return join_parts(found, self.rules.metrics)


def read_metrics(request: Request) -> list[Metric]:
    rules, metrics = request.rules, []
    own = {name: rule for name, rule in rules.metrics.items() if rule.extracts}
    try:
        if rules.parser:
            # Imported here, since a worker that runs only rules starts sooner without plugins.
            from sweepd.engine.services.plugins import installed_plugins

            parser = installed_plugins().parsers.get(rules.parser)
            settings = {name: rule for name, rule in rules.metrics.items() if name not in own}
            metrics = request.read(rules.parser_file, lambda log: run_parser(parser, log, settings))
        return [metric for metric in metrics if metric.name not in own] + [
            metric
            for name, rule in own.items()
            for metric in request.read(rule.file, functools.partial(read_rule, name, rule))
        ]
    except Refused as error:
        raise ParseError(str(error)) from None
    except OSError as error:
        raise ParseError(f"the log or an output could not be read: {error}") from None


def run_parser(parser: "Parser", log: Log, rules: Mapping[str, MetricRule]) -> list[Metric]:
    def read(text: Log) -> list[Metric]:
        return read_unwrapped(lambda each: settle_parsed(parser.parse(each), rules), text)

    try:
        if metrics := log.read_near(parser.clues, read):
            return metrics
    except ParseError as error:
        raise ParseError(f"{parser.name}: {error}") from None
    except (Exception, SystemExit) as error:
        fault = f"{type(error).__name__}: {error}"
        raise ParseError(f"the parser {parser.name} crashed: {fault:.300}") from error
    raise NothingFound(f"{parser.name}: {_nothing_found(log)}")


def _nothing_found(log: Log) -> str:
    tail = ""
    for chunk in log.chunks():
        tail = chunk.strip() or tail
    if not tail:
        return "the log is empty"
    if "\0" in tail:
        return "the log has no result, and holds NUL bytes; if it is UTF-16, save it as UTF-8"
    last_line = excerpt(tail.rpartition("\n")[2])
    return (
        f"there is no result in the log, which ends with {last_line}; is it this tool's, and whole?"
    )
