"""Runs a sweep's parser and rules. Either may hang, so the daemon leaves this to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepd.engine.plugins import installed_plugins
from sweepd.model.errors import ParseError, Refused
from sweepd.model.log import Log
from sweepd.model.metric import Metric
from sweepd.model.metric_rules import MetricRule, ParsingRules
from sweepd.model.metric_settling import settle_parsed
from sweepd.model.rule_reading import read_rule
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
    try:
        if rules.parser:
            parser = installed_plugins().parsers.get(rules.parser)
            metrics = run_parser(parser, request.source(rules.parser_file), rules.metrics)
        return metrics + [
            read_rule(name, rule, request.source(rule.file))
            for name, rule in rules.metrics.items()
            if rule.extracts
        ]
    except Refused as error:
        raise ParseError(str(error)) from None
    except OSError as error:
        raise ParseError(f"the log or an output could not be read: {error}") from None


def run_parser(parser: Parser, log: Log, rules: Mapping[str, MetricRule]) -> list[Metric]:
    try:
        return settle_parsed(parser.parse(log), rules)
    except ParseError as error:
        raise ParseError(f"{parser.name}: {error}") from None
    except (Exception, SystemExit) as error:
        fault = f"{type(error).__name__}: {error}"
        raise ParseError(f"the parser {parser.name} crashed: {fault:.300}") from error
