"""The answer of `noise`, the same in a terminal and on a page."""

from typing import NamedTuple

from sweepd.analysis.phrases import share
from sweepd.model.base.values import Json, label


class Sheet(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    figures: range
    """The columns that hold numbers."""
    lines: list[str]


def sheet_of(answer: Json) -> Sheet | None:
    return _noise(answer) if "methods" in answer else None


def _noise(answer: Json) -> Sheet:
    rows = [
        [
            each["method"],
            each["metric"],
            str(each["pairs"]),
            share(each["spread"]),
            "-" if each["detectable"] is None else share(each["detectable"]),
            f"in {each['budget']:,} pairs"
            + f", for {label(each['params'])}" * bool(each["params"]),
        ]
        for each in answer["methods"]
    ]
    header = ["method", "metric", "pairs", "spread", "detectable", ""]
    return Sheet(header, rows, range(2, 5), [*answer["notes"], answer["advice"]])
