"""The answers of `noise` and `time`, the same in a terminal and on a page."""

from collections.abc import Iterator

from sweepd.analysis.phrases import Sheet, interval, quantity, share, some
from sweepd.model.base.values import Json, label


def sheet_of(answer: Json) -> Sheet | None:
    if "commands" in answer:
        return _time(answer)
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


def _time(answer: Json) -> Sheet:
    unit = answer["unit"]
    ordered = sorted(answer["commands"], key=lambda e: (e["verdict"] != "fastest", e["ratio"] or 0))
    rows = [
        [
            each["command"],
            quantity(each["median"], unit),
            interval(each, unit),
            str(each["samples"]),
        ]
        for each in ordered
    ]
    header = ["command", answer["metric"], "95% interval", "runs"]
    return Sheet(header, rows, range(1, 4), [*_order(answer, *ordered), *answer["notes"]])


def _order(answer: Json, best: Json, *others: Json) -> Iterator[str]:
    first = _quoted(best)
    word = "faster" if answer["unit"] == "seconds" else f"better in {answer['metric']}"
    for each in others:
        ratio, span = _ratio(each, "ratio"), _span(each)
        if each["verdict"] == "slower":
            yield f"{first} is {f'{ratio}x ' * bool(ratio)}{word}{span} than {_quoted(each)}."
    if same := [_quoted(each) for each in others if each["verdict"] == "same"]:
        yield f"{first} and {some(same, 9)} are the same, to within {share(answer['min_effect'])}."
    for each in others:
        if each["verdict"] == "undecided":
            seems = f": the ratio is {_ratio(each, 'ratio')}{_span(each)}" * bool(each["ratio"])
            yield f"Cannot tell {first} from {_quoted(each)}{seems}."


def _quoted(entry: Json) -> str:
    return f"'{entry['command']}'"


def _span(entry: Json) -> str:
    low, high = _ratio(entry, "ratio_low"), _ratio(entry, "ratio_high")
    return f" ({low} to {high})" if low and high else ""


def _ratio(entry: Json, key: str) -> str:
    if entry[key] is None or entry["ratio"] is None:
        return ""
    size = entry["ratio"]
    digits = 0 if size >= 100 else 1 if size >= 2 else 3 if abs(size - 1) < 0.05 else 2
    return f"{entry[key]:,.{digits}f}"
