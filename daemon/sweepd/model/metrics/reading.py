"""Reads the metrics that a sweep's rules describe, and settles on one value for each."""

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from sweepd.model.base.errors import ParseError, suggestion
from sweepd.model.base.units import convert, parse_unit, usual_direction
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import excerpt, json_number, read_quantity
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector


class Pick:
    """Reduces the occurrences of a metric to one value, as a rule's `pick` says."""

    def __init__(self, how: str) -> None:
        self.count = 0
        self._how = how
        self._value = 0.0
        self._units: set[str] = set()

    def add(self, value: float, unit: str) -> None:
        self.count += 1
        if self.count == 1 or self._how == "last":
            self._value, self._units = value, {unit}
        elif self._how != "first":
            self._units.add(unit)
            if self._how in ("mean", "sum"):
                self._value += value
            elif not math.isfinite(self._value + value):
                # min() and max() would pass over a NaN, or not, by its position.
                self._value = math.nan
            else:
                self._value = (min if self._how == "min" else max)(self._value, value)

    def result(self) -> tuple[float, str]:
        if len(self._units) > 1:
            raise ParseError(f"its values are in {' and '.join(sorted(self._units))}; set unit")
        if not math.isfinite(self._value):
            raise ParseError(f"{self._value} is not a finite number")
        return self._value / (self.count if self._how == "mean" else 1), min(self._units)


MAX_METRICS = 100_000


def settle_parsed(found: Iterable[Metric], rules: Mapping[str, MetricRule]) -> list[Metric]:
    """Return a parser's metrics, each once, finite, with one primary and no built-in's name."""
    occurrences: dict[Selector, tuple[Metric, Pick]] = {}
    primary = None
    for metric in map(_checked, found):
        key = Selector(metric.name, metric.labels)
        if key not in occurrences:
            if len(occurrences) == MAX_METRICS:
                raise ParseError(f"there are over {MAX_METRICS:,} figures; run fewer benchmarks")
            occurrences[key] = metric, Pick(rules[key.name].pick if key.name in rules else "last")
        occurrences[key][1].add(metric.value, metric.unit)
        primary = primary or (key if metric.primary else None)
    settled = []
    for key, (metric, picked) in occurrences.items():
        try:
            value, unit = picked.result()
        except ParseError as error:
            # A spread of one sample is often NaN, which is no reason to lose the run.
            if key.name in rules or key == primary:
                raise ParseError(f"metric {key}: {error}") from None
        else:
            settled.append(replace(metric, value=value, unit=unit, primary=key == primary))
    return settled


def _checked(metric: Metric) -> Metric:
    """Check and clean what a parser returned, since it comes from anyone's code and any log."""
    if not (
        isinstance(metric, Metric)
        and isinstance(metric.name, str)
        and metric.name
        and isinstance(metric.value, int | float)
        and isinstance(metric.unit, str)
        and metric.better in ("higher", "lower", None)
    ):
        raise ParseError(f"it returned {metric!r:.200}, which is not a well-formed Metric")
    name = printable(metric.name).replace("{", "(").replace("}", ")")
    unit = parse_unit(printable(metric.unit))
    return Metric(
        f"reported_{name}" if name in BUILT_IN_METRICS else name,
        unit.to_base(float(metric.value)),
        unit.base,
        metric.better,
        {printable(label): printable(value) for label, value in metric.labels.items()},
        bool(metric.primary),
        {printable(label): printable(value) for label, value in metric.printed.items()},
    )


def printable(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def apply_settings(metrics: Sequence[Metric], rules: Mapping[str, MetricRule]) -> list[Metric]:
    """Give each metric its rule's unit and direction, and hold it to the rule's bounds."""
    names = {metric.name for metric in metrics}
    for name in rules:
        if name in BUILT_IN_METRICS and name not in names:
            raise ParseError(f"metric {name}: this executor did not measure it")
        if name not in names:
            raise ParseError(f"metric {name}: there is no such metric; {suggestion(name, names)}")
    return [_with(rules[each.name], each) if each.name in rules else each for each in metrics]


def _with(rule: MetricRule, metric: Metric) -> Metric:
    key = Selector(metric.name, metric.labels)
    declared = parse_unit(rule.unit or metric.unit)
    if metric.unit != declared.base:
        # A bare number, such as the json parser gives, takes the unit that the sweep declares.
        if metric.unit != "count":
            raise ParseError(
                f"metric {key}: it is in {metric.unit}, not {rule.unit}; correct `unit`"
            )
        metric = replace(
            metric,
            value=declared.to_base(metric.value),
            unit=declared.base,
            better=usual_direction(declared.base) or metric.better,
        )
    if not math.isfinite(metric.value):
        raise ParseError(f"metric {key}: {metric.value} is not a finite number")
    for side, bound, sign in (("below its min", rule.min, -1), ("above its max", rule.max, 1)):
        if bound is None:
            continue
        limit = declared.to_base(bound)
        # 1100 us and 1.1 ms may differ in the last bit.
        if sign * (metric.value - limit) > 0 and not math.isclose(
            metric.value, limit, rel_tol=1e-15
        ):
            unit = "" if declared.base == "count" else f" {rule.unit or metric.unit}"
            value = metric.value / declared.scale
            raise ParseError(f"metric {key}: {value:.12g}{unit} is {side} of {bound:.12g}{unit}")
    return replace(metric, better=rule.better) if rule.better else metric


T = TypeVar("T")

MAX_MATCH = 1 << 20
_CONTEXT = 256

_NUMBER_GOES_ON = re.compile(r"[\d\ufffd]|[.,:'’_\u00a0\u202f]\d|[eE][-+]?\d|x[\da-fA-F]")
_NUMBER_BEGAN = re.compile(r"(?:[\d\ufffd]|(?<![^\W\d])(?<!\.)\.|\d[eE][-+]?|(?<![\w-])[-−])\Z")
_NEXT_WORD = re.compile(r" ?((?:[^\W\d]|[%/])+)")


class NothingFound(ParseError):
    """The text has no such figure at all, as opposed to one that is wrong."""


def read_rule(name: str, rule: MetricRule, log: Log) -> list[Metric]:
    """Read one metric, or one for each name that the rule gives its figures."""
    return log.read_near(_keys_in(rule.json_path), functools.partial(_read_rule, name, rule))


def _keys_in(json_path: str | None) -> list[str]:
    """Return the keys that an expression names, in quotes, unless JSON may spell one otherwise."""
    if json_path is None:
        return []
    import jmespath

    keys, nodes = set(), [jmespath.compile(json_path).parsed]
    while nodes:
        if (node := nodes.pop())["type"] == "field":
            keys.add(node["value"])
        nodes += [child for child in node["children"] if isinstance(child, dict)]
    is_plain = all(re.fullmatch(r"[\w .-]{1,100}", key, re.ASCII) for key in keys)
    return [f'"{key}"' for key in keys] if is_plain else []


def _read_rule(name: str, rule: MetricRule, log: Log) -> list[Metric]:
    where = rule.file or "the log"
    try:
        if rule.regex is not None:
            matches = _matches(re.compile(rule.regex, re.MULTILINE), log)
            found = ((_name_in(match), match) for match in matches)
            picks = _pick(rule.pick, found, lambda match: _captured(match, rule))
            absent = f"nothing in {where} matches '{rule.regex}'"
        else:
            picks = _pick(rule.pick, _selected(rule, log), lambda value: _in_base(value, rule))
            absent = f"no JSON in {where} has a value at '{rule.json_path}'"
        results = {label: picked.result() for label, picked in picks.items()}
    except ParseError as error:
        raise ParseError(f"metric {name}: {error}") from None
    if not results:
        raise NothingFound(f"metric {name}: {absent}")
    return [
        Metric(name, value, unit, usual_direction(unit), {} if label is None else {"name": label})
        for label, (value, unit) in results.items()
    ]


def _name_in(match: re.Match[str]) -> str | None:
    if "name" not in match.re.groupindex or match.re.groups == 1:
        return None
    return printable(match["name"] or "").strip()


def _pick(
    how: str, found: Iterable[tuple[str | None, T]], read: Callable[[T], tuple[float, str]]
) -> dict[str | None, Pick]:
    """Pick a value for each label. Occurrences that cannot be picked need not be numbers."""
    picks: dict[str | None, Pick] = {}
    last: dict[str | None, Callable[[], tuple[float, str]]] = {}
    for label, occurrence in found:
        if label not in picks:
            if len(picks) == MAX_METRICS:
                raise ParseError(f"there are over {MAX_METRICS:,} names; narrow the rule")
            picks[label] = Pick(how)
        if how == "last" and label is None:
            last[label] = functools.partial(read, occurrence)
        elif how != "first" or not picks[label].count:
            # A match holds megabytes of the log, so none is kept for each name.
            picks[label].add(*read(occurrence))
        if how == "first" and label is None:
            break
    for label, reading in last.items():
        picks[label].add(*reading())
    return picks


def _matches(pattern: re.Pattern[str], log: Log) -> Iterator[re.Match[str]]:
    """Search a sliding window, so that a match may span lines and the log may be any size."""
    window, start = "", 0
    for chunk in log.chunks(timestamps=True):
        window += chunk
        if len(window) < 4 * MAX_MATCH:
            continue
        settled = len(window) - MAX_MATCH
        for match in pattern.finditer(window, start):
            if match.start() >= settled:
                break
            if match.end() > len(window) - _CONTEXT:
                raise ParseError("the regex matches over 1 MiB of text; make it narrower")
            start = match.end()
            yield match
        window, start = window[max(start, settled) - _CONTEXT :], _CONTEXT
    yield from pattern.finditer(window, start)


def _captured(match: re.Match[str], rule: MetricRule) -> tuple[float, str]:
    groups, last = match.re.groupindex, match.re.groups
    group = groups.get("value", last - 1 if last > 1 and groups.get("name") == last else last)
    text = match[group] or ""
    try:
        # (\S+) takes in the punctuation of the sentence around the number.
        quantity = _in_base(re.sub(r"(?<=[\w%])[.,;]\Z", "", text), rule)
        _check_whole(match, group, rule)
    except ParseError as error:
        before = match.string[max(0, match.start() - 40) : match.start()].rpartition("\n")[2]
        after = match.string[match.end() : match.end() + 40].partition("\n")[0]
        raise ParseError(f"{error} (in {excerpt(before + match[0] + after)})") from None
    return quantity


def _check_whole(match: re.Match[str], group: int, rule: MetricRule) -> None:
    """Refuse `12` out of `12.5`, `1` out of `-1`, and `950` ms out of `950 us`."""
    text, (start, end) = match[group], match.span(group)
    before, after = match.string[max(0, start - 3) : start], match.string[end : end + 24]
    # A comma or unit that the regex itself steps over is one that its author has seen.
    sees_before, sees_after = start > match.start(), end < match.end()
    if _began_earlier(before, text, sees_before) or _goes_on(text, after, sees_after):
        raise ParseError(
            f"{excerpt(text)} is only part of a number; capture all of it, as (\\S+) does, "
            "or put the separator in the regex"
        )
    if text[-1].isdigit() and not sees_after and (word := _NEXT_WORD.match(after)):
        printed, declared = parse_unit(word[1]), parse_unit(rule.unit or "count")
        is_multiplier = printed.base == "count" and printed.scale != 1 and word[0] == word[1]
        if printed != declared and (is_multiplier or printed.base == declared.base):
            raise ParseError(f"{excerpt(text)} is followed by {word[1]!r}; capture the unit too")


def _began_earlier(before: str, text: str, is_seen: bool) -> bool:
    if not text[0].isdigit():
        return text[0] in ".," and before[-1:].isdigit()
    return bool(_NUMBER_BEGAN.search(before) or (not is_seen and re.search(r"\d[,:]\Z", before)))


def _goes_on(text: str, after: str, is_seen: bool) -> bool:
    if text[-1].isalpha():
        return not is_seen and after[:1].isalnum()
    if not text[-1].isdigit():
        return text[-1] in ".," and after[:1].isdigit()
    return bool(re.match(r"\.?\d", after) or (not is_seen and _NUMBER_GOES_ON.match(after)))


def _selected(rule: MetricRule, log: Log) -> Iterator[tuple[str | None, object]]:
    import jmespath

    expression = jmespath.compile(rule.json_path or "")
    found, fault = False, None
    for document in log.json():
        try:
            result = expression.search(document)
        except (jmespath.exceptions.JMESPathError, TypeError) as error:
            # A function such as sum() fails on the log's other documents, which lack its input.
            fault = error
            continue
        if result is None and found and _is_null(expression.search, document):
            yield None, None  # so that no earlier value stands in for it
        for occurrence in _occurrences(result, keeps_one=rule.pick in ("first", "last")):
            found = True
            yield occurrence
    if fault and not found:
        raise ParseError(f"'{rule.json_path}' failed: {excerpt(str(fault))}")


def _occurrences(result: object, *, keeps_one: bool) -> Iterator[tuple[str | None, object]]:
    """Yield each value in a search's result, with its name if it is in a `{name, value}` object."""
    namesakes: Counter[str] = Counter()
    # A document that has neither key, such as a line of a logger, is no result.
    every = [each for each in _flattened(result) if each != {"name": None, "value": None}]
    for each in every:
        if not isinstance(each, dict):
            yield None, each
            continue
        if len(every) == 1 and each.keys() == {"name", "value"} and each["name"] is None:
            # pyperf keeps the name of a lone benchmark elsewhere.
            yield from ((None, value) for value in _flattened(each["value"]))
            continue
        if each.keys() != {"name", "value"} or each["name"] is None:
            raise ParseError(
                f"{excerpt(json.dumps(each))} is neither a number nor a named one; "
                "write it like 'benchmarks[].{name: name, value: mean}'"
            )
        name = printable(" ".join(map(str, _flattened(each["name"])))).strip()
        namesakes[name] += 1
        # JMESPath cannot reach the group that tells two benchmarks of one name apart.
        if (keeps_one or isinstance(each["value"], list)) and namesakes[name] > 1:
            name += f" ({namesakes[name]})"
        yield from ((name, value) for value in list(_flattened(each["value"])) or [None])


def _flattened(value: object) -> Iterator[object]:
    if isinstance(value, list):
        for each in value:
            yield from _flattened(each)
    elif value is not None:
        yield value


def _is_null(search: Callable[[object], object], document: object) -> bool:
    """Whether the search found a null, which JMESPath does not tell from a missing key."""
    try:
        marked = json.loads(re.sub(r"(?<=: )null\b", "NaN", json.dumps(document)))
        return isinstance(found := search(marked), float) and math.isnan(found)
    except (ValueError, TypeError):
        return False


def _in_base(found: object, rule: MetricRule) -> tuple[float, str]:
    if found is None:
        raise ParseError("it is null")
    if isinstance(found, str):
        value, spelling = read_quantity(found, rule.decimal)
    else:
        value, spelling = json_number(found), ""
    declared = parse_unit(rule.unit or "count")
    printed = parse_unit(spelling) if spelling else declared
    if rule.unit is None and printed.is_known:
        return printed.to_base(value), printed.base
    if (converted := convert(printed.to_base(value), printed.base, declared.base)) is not None:
        return converted, declared.base
    if spelling in ("k", "K", "M", "G", "T") and declared == parse_unit("1/s"):
        return printed.to_base(value), declared.base
    wanted = f"cannot be converted to {rule.unit}" if rule.unit else "is not a known unit"
    raise ParseError(f"{excerpt(spelling)} {wanted}; capture the number alone, or set unit")


# The processes run side by side, so none of them is `first` or `last`.
_COMBINING_PICKS = ("min", "max", "mean", "sum")


class LogPart(NamedTuple):
    """The bytes of an attempt's log that one of several processes printed."""

    start: int
    end: int
    labels: dict[str, str]
    """Added to its figures. They should be the same in every attempt, so that these compare."""
    host: str = ""

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.labels.items())


def join_parts(
    found: Iterable[tuple[LogPart, Metric]], rules: Mapping[str, MetricRule]
) -> list[Metric]:
    """Label each figure with its part, or combine the parts' figures if its `pick` asks that."""
    apart: list[Metric] = []
    combined: dict[Selector, tuple[Metric, Pick]] = {}
    for part, metric in found:
        rule = rules.get(metric.name)
        if rule and rule.pick in _COMBINING_PICKS:
            key = Selector(metric.name, metric.labels)
            _, picked = combined.setdefault(key, (metric, Pick(rule.pick)))
            picked.add(metric.value, metric.unit)
        else:
            labels = {**metric.labels, **part.labels}
            printed = {**metric.printed, **part.labels} if metric.printed else {}
            apart.append(replace(metric, labels=labels, printed=printed, host=part.host))
    return [_combined(key, *each) for key, each in combined.items()] + apart


def _combined(key: Selector, first: Metric, picked: Pick) -> Metric:
    try:
        value, unit = picked.result()
    except ParseError as error:
        raise ParseError(f"metric {key}: {error}") from None
    return replace(first, value=value, unit=unit)
