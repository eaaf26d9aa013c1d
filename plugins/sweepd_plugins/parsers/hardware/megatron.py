"""The training log of Megatron-LM and its forks."""

import math
import re
import statistics

from sweepd.plugin import Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    by_name,
    count,
    rate,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import Scan

FIGURES = by_name(
    rate("tokens_per_second_per_gpu", "Where the fork prints it"),
    rate("flops_per_gpu", "Floating-point operations a second; needs `--log-throughput`"),
    seconds("iteration_time", "Time of an iteration"),
    rate("samples_per_second", "The global batch size over the time of an iteration"),
    count("loss", "lower", "The last `lm loss`"),
    count("skipped_iterations", "lower", "Iterations skipped, as on an overflow"),
)
_SPEEDS = {
    r"tokens[- ]per[- ](?:second[- ]per[- ]gpu|gpu per second.*)"
    r"|(?:tokens per gpu \()?tokens?/s(?:ec)?/gpu(?:\)| inst.*)?": (
        "tokens_per_second_per_gpu",
        "",
    ),
    r"tflops|(?:(?:throughput|compute)(?: per gpu)? \()?tflop/s/gpu\)?": (
        "flops_per_gpu",
        "Tflops",
    ),
    r"approx flops per gpu": ("flops_per_gpu", ""),
    r"elapsed time per iteration \(ms\)": ("iteration_time", "ms"),
    r"elapsed time per iteration \(s\)": ("iteration_time", "s"),
}
_LINES = {
    "iteration": r".*\biteration +(\d{1,12})/ *(\d{1,12}) \|(.*elapsed time per iteration.*?)\|?$",
    "exit": r".*\[exiting program (?:at iteration|after \d)",
}
_FAILS = r".*(?:CUDA|HIP) out of memory"


def parse(log: Log) -> list[Metric]:
    logged: dict[int, dict[str, float]] = {}
    planned, left_early = 0, False
    for kind, match in Scan(log, _LINES, fails=_FAILS):
        left_early = kind == "exit"
        if not left_early:
            logged[int(match[1])], planned = _read_line(match[3]), int(match[2])
    if not logged:
        return []
    *earlier, last = sorted(logged)
    # Unless the log interval divides the number of iterations, the last of them is not logged.
    if last + (last - max(earlier, default=0)) <= planned and not left_early:
        raise ParseError(f"the log is cut off at iteration {last} of {planned}")
    steady = [logged[number] for number in earlier[1:]] + [logged[last]]
    values = {
        name: statistics.median(line[name] for line in steady if name in line)
        for name in logged[last]
    }
    if "skipped_iterations" in values:
        values["skipped_iterations"] = sum(
            at.get("skipped_iterations", 0) for at in logged.values()
        )
    if "loss" in values:
        values["loss"] = logged[last]["loss"]
    metrics = [figure.of(values[name]) for name, figure in FIGURES.items() if name in values]
    return with_primary(metrics)


def _read_line(text: str) -> dict[str, float]:
    pairs = (part.rpartition(":") for part in text.replace("FLOPS", "flops").split("|"))
    # Some forks put a running average after a figure, as in `2.0/2.1` or `2.0 (avg 2.1)`.
    fields = {
        key.strip().lower().replace("lm_loss", "lm loss"): re.split(r"/(?= *\d)|\(avg ", printed)[0]
        for key, _, printed in pairs
    }
    values = {
        name: FIGURES[name].of(printed, unit).value
        for key, printed in fields.items()
        for pattern, (name, unit) in _SPEEDS.items()
        if re.fullmatch(pattern, key) and quantity(printed)[0]  # zero if it was not worked out
    }
    if values.get("iteration_time") and "global batch size" in fields:
        batch, _ = quantity(fields["global batch size"])
        values["samples_per_second"] = batch / values["iteration_time"]
    if "lm loss" in fields:
        values["loss"], _ = quantity(fields["lm loss"])
    not_numbers, _ = quantity(fields.get("number of nan iterations", 0))
    if not_numbers or not math.isfinite(values.get("loss", 0)):
        raise ParseError("the training diverged: its loss is not a number")
    if "number of skipped iterations" in fields:
        values["skipped_iterations"], _ = quantity(fields["number of skipped iterations"])
    return values


PARSER = Parser(
    name="megatron",
    parse=parse,
    clues=["per iteration", "exiting program", " out of memory"],
    figures=[*FIGURES.values()],
    description="It reads the `iteration N/M | ...` lines of a training run. A speed is the "
    "median over those lines, less the first, which holds the warm-up. A running "
    "average that a fork prints beside it is ignored. A run that stops short or "
    "whose loss is NaN is an error. The primary is the first that the log has of "
    "`tokens_per_second_per_gpu`, `flops_per_gpu` and `iteration_time`.",
)
