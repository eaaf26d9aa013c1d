"""Time and memory of parsing a long log, beside a plain read of its lines.

    python -m contrib.benchmarks.parsing [--megabytes 200] [--all] [--chatter text]

Each figure comes from a process of its own, which does what a parsing worker does. The other lines
of `--chatter clues` hold a word that the parser looks for, so that none of them is skipped.
They also have the shape of stress-ng's rows, and a tab makes those of `time` look prefixed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sweepd.engine.services.extraction.reading import Request, read_metrics
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.rules import MetricRule, ParsingRules

LOGS = Path(__file__).parents[2] / "tests" / "plugins" / "parsers" / "logs"
USUAL = ["regex", "json-rule", "wrk/latency", "fio/json", "junit/failures"]
RULES = {
    "regex": ({"regex": r"score=(\S+)"}, b"score=1100\n"),
    "json-rule": ({"json": "score"}, b'{"score": 1100}\n'),
}
CHATTER = {
    "text": b"[INFO] worker {7} took 12.5 ms over \x1b[32mbatch 4711\x1b[0m; 3 \xc2\xb5 left\n",
    "json": b'{"level": "info", "message": "a batch is done", "context": {"worker": "w7"}}\n',
    "one-line": b"." * 80,
    "clues": b"worker 7 took 12.5 ms over batch 4711, and has 3 left, as the word CLUE shows\n",
}
TARGET = 10


def values_of(case, log):
    rules = ParsingRules(case.partition("/")[0], {})
    if case in RULES:
        rules = ParsingRules(None, {"score": MetricRule.model_validate(RULES[case][0])})
    return [metric.value for metric in read_metrics(Request(rules, log, None, {}))]


def measure(case, log):
    installed_plugins().parsers.get("json")
    start = time.process_time()
    if case == "baseline":
        with log.open(errors="replace") as lines:
            values = [sum("score=" in line for line in lines)]
    else:
        values = values_of(case, log)
    seconds = time.process_time() - start
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, values]))


def measured(case, log):
    command = [sys.executable, __file__, "--measure", case, str(log)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def write_log(log, result, chatter, megabytes, where):
    with log.open("wb") as file:
        file.write(result + b"\n" if where == "first" else b"")
        for _ in range(megabytes):
            file.write(chatter * (10**6 // len(chatter)))
        file.write(b"\n" + result if where == "last" else b"")


def every_parser():
    """One log of each that has a result."""
    from_file = (file for file in sorted(LOGS.glob("*/*.log")) if has_result(file))
    return list({log.parent.name: f"{log.parent.name}/{log.stem}" for log in from_file}.values())


def has_result(log):
    try:
        return read_metrics(Request(ParsingRules(log.parent.name, {}), log, None, {}))
    except ParseError:
        return False


def main():
    options = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options.add_argument("--megabytes", type=int, default=200)
    options.add_argument("--chatter", choices=CHATTER, default="text")
    options.add_argument("--all", action="store_true", help="every parser, not a few")
    options.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = options.parse_args()
    if arguments.measure:
        return measure(arguments.measure[0], Path(arguments.measure[1]))
    size, worst = arguments.megabytes, 0
    print(f"{'case':40} result  CPU s at {size} MB  x plain read  target  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        log, plain = Path(folder) / "log", None
        for case in [*RULES, *every_parser()] if arguments.all else USUAL:
            result = RULES[case][1] if case in RULES else (LOGS / f"{case}.log").read_bytes()
            parser = installed_plugins().parsers.items.get(case.partition("/")[0])
            clue = parser.clues[0].encode() if parser else b"score"
            chatter = CHATTER[arguments.chatter].replace(b"CLUE", clue)
            expected = values_of(case, result)
            for where in ("last",) if arguments.all else ("first", "last"):
                write_log(log, result, chatter, size, where)
                plain = plain or min(measured("baseline", log)[0] for _ in range(3))
                seconds, memory, values = measured(case, log)
                assert values == expected, f"{case} gives other figures in a long log"
                worst = max(worst, seconds / plain)
                print(
                    f"{case:40} {where:6} {seconds:15.2f} {seconds / plain:13.1f} "
                    f"{TARGET:7} {memory:8.0f}",
                    flush=True,
                )
    print(f"slowest: {worst:.1f}x the plain read; the target is {TARGET}x")
    return None


if __name__ == "__main__":
    main()
