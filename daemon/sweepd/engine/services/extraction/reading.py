"""Runs a sweep's parser and rules. Either may hang, so the daemon leaves this to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepd.engine.services.extraction.prefixes import read_unwrapped
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import excerpt
from sweepd.model.metrics.rule_reading import read_rule
from sweepd.model.metrics.rules import MetricRule, ParsingRules
from sweepd.model.metrics.settling import settle_parsed
from sweepd.plugin import Parser


@dataclass(frozen=True)
class Request:
    rules: ParsingRules
    log: bytes | Path
    span: tuple[int, int] | None
    files: Mapping[str, bytes | Path]

    def source(self, file: str | None) -> Log:
        return Log(self.files[file]) if file else Log(self.log, self.span)


def read_metrics(request: Request) -> list[Metric]:
    rules, metrics = request.rules, []
    own = {name: rule for name, rule in rules.metrics.items() if rule.extracts}
    try:
        if rules.parser:
            parser = installed_plugins().parsers.get(rules.parser)
            settings = {name: rule for name, rule in rules.metrics.items() if name not in own}
            metrics = run_parser(parser, request.source(rules.parser_file), settings)
        return [metric for metric in metrics if metric.name not in own] + [
            metric
            for name, rule in own.items()
            for metric in read_rule(name, rule, request.source(rule.file))
        ]
    except Refused as error:
        raise ParseError(str(error)) from None
    except OSError as error:
        raise ParseError(f"the log or an output could not be read: {error}") from None


def run_parser(parser: Parser, log: Log, rules: Mapping[str, MetricRule]) -> list[Metric]:
    try:
        if metrics := read_unwrapped(lambda log: settle_parsed(parser.parse(log), rules), log):
            return metrics
        raise ParseError(_nothing_found(log))
    except ParseError as error:
        raise ParseError(f"{parser.name}: {error}") from None
    except (Exception, SystemExit) as error:
        fault = f"{type(error).__name__}: {error}"
        raise ParseError(f"the parser {parser.name} crashed: {fault:.300}") from error


def _nothing_found(log: Log) -> str:
    tail = ""
    for chunk in log.chunks():
        tail = chunk.strip() or tail
    if not tail:
        return "the log is empty"
    last_line = excerpt(tail.rpartition("\n")[2])
    return (
        f"there is no result in the log, which ends with {last_line}; is it this tool's, and whole?"
    )
