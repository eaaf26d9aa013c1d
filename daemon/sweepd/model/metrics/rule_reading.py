"""Reading the metric that a `regex` or `json` rule describes."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sweepd.model.base.errors import ParseError
from sweepd.model.base.units import convert, parse_unit, usual_direction
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import excerpt, json_number, read_quantity
from sweepd.model.metrics.picking import Pick
from sweepd.model.metrics.rules import MetricRule
from sweepd.model.metrics.settling import MOST_METRICS, printable

T = TypeVar("T")

LONGEST_MATCH = 1 << 20
_CONTEXT = 256

_NUMBER_GOES_ON = re.compile(r"[\d\ufffd]|[.,:'’_\u00a0\u202f]\d|[eE][-+]?\d|x[\da-fA-F]")
_NUMBER_BEGAN = re.compile(r"(?:[\d\ufffd]|(?<![^\W\d])(?<!\.)\.|\d[eE][-+]?|(?<![\w-])[-−])\Z")
_NEXT_WORD = re.compile(r" ?((?:[^\W\d]|[%/])+)")


class NothingFound(ParseError):
    """The text has no such figure at all, as opposed to one that is wrong."""


def read_rule(name: str, rule: MetricRule, log: Log) -> list[Metric]:
    """One metric, or one for each text that the group `name` captures."""
    where = rule.file or "the log"
    try:
        if rule.regex is not None:
            matches = _matches(re.compile(rule.regex, re.MULTILINE), log)
            found = ((_name_in(match), match) for match in matches)
            picks = _pick(rule.pick, found, lambda match: _captured(match, rule))
            absent = f"nothing in {where} matches '{rule.regex}'"
        else:
            values = ((None, value) for value in _selected(rule, log))
            picks = _pick(rule.pick, values, lambda value: _in_base(value, rule))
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
    """Occurrences that cannot be picked are not read, so they need not be numbers."""
    picks: dict[str | None, Pick] = {}
    last: dict[str | None, Callable[[], tuple[float, str]]] = {}
    for label, occurrence in found:
        if label not in picks:
            if len(picks) == MOST_METRICS:
                raise ParseError(f"there are over {MOST_METRICS:,} names; narrow the regex")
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
        if len(window) < 4 * LONGEST_MATCH:
            continue
        settled = len(window) - LONGEST_MATCH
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


def _selected(rule: MetricRule, log: Log) -> Iterator[object]:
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
            yield None  # so that no earlier value stands in for it
        for value in result if isinstance(result, list) else [result]:
            if value is not None:
                found = True
                yield value
    if fault and not found:
        raise ParseError(f"'{rule.json_path}' failed: {excerpt(str(fault))}")


def _is_null(search: Callable[[object], object], document: object) -> bool:
    """JMESPath gives the same for a null as for a key that is not there."""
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
