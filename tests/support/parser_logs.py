"""The tools' logs that the parsers are tested on, and what each must give."""

import json
import tomllib
from pathlib import Path

from sweepd.engine.services.extraction.reading import run_parser
from sweepd.engine.services.plugins import installed_plugins
from sweepd.plugin import Log

LOGS = Path(__file__).parents[1] / "plugins" / "parsers" / "logs"
EXPECTED = tomllib.loads((LOGS / "expected.toml").read_text())
PARSER_NAMES = sorted(folder.name for folder in LOGS.iterdir() if folder.is_dir())


def case_name(log):
    return f"{log.parent.name}/{log.stem}"


def is_good(log):
    expected = EXPECTED.get(case_name(log))
    return "error" not in (expected or json.loads(log.with_suffix(".expected.json").read_text()))


def logs_of(parser, *, good):
    return [
        log.read_bytes() for log in sorted((LOGS / parser).glob("*.log")) if is_good(log) == good
    ]


def parse(parser, log):
    return run_parser(installed_plugins().parsers.get(parser), Log(log), {})
