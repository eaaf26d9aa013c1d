"""Series that were probably meant to be one: they differ in spelling, or by an extra parameter."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from sweepd.model.base.values import as_text
from sweepd.model.history.series import Series

_Key = tuple[str, frozenset[tuple[str, str]]]
# Trying each of very many columns would take time in their square.
_PARAMETERS_TRIED = 16


def look_alikes(new: Iterable[Series], old: Iterable[Series]) -> dict[str, Series]:
    """By a new series' identity: an old one, or an earlier new one, that it resembles."""
    whole: dict[_Key, Series] = {}
    less_one: dict[_Key, Series] = {}

    def remember(series: Series) -> None:
        key = _key(series)
        whole.setdefault(key, series)
        for shorter in _shorter(key):
            less_one.setdefault(shorter, series)

    for series in old:
        remember(series)
    found = {}
    for series in new:
        key = _key(series)
        alike = [whole.get(key), *map(whole.get, _shorter(key)), less_one.get(key)]
        if first := next(filter(None, alike), None):
            found[series.identity] = first
        remember(series)
    return found


def _plain(text: str) -> str:
    """Without case, spaces or characters that do not show."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(each for each in folded if each.isprintable() and not each.isspace())


def _key(series: Series) -> _Key:
    named: Mapping[str, str] = series.labels | {n: as_text(v) for n, v in series.params.items()}
    return _plain(series.name), frozenset((_plain(n), _plain(v)) for n, v in named.items())


def _shorter(key: _Key) -> Iterator[_Key]:
    name, pairs = key
    yield from ((name, pairs - {pair}) for pair in sorted(pairs)[:_PARAMETERS_TRIED])
