"""JSON becomes TOML, so that a sweep has one reader and one set of errors.

Libraries that write TOML move tables after plain values, which would reorder axes. Dotted keys and
inline tables keep their place.
"""

import json
import re
from collections.abc import Iterator

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_LINE_WIDTH = 80


def toml_text(content: Json, file: str) -> str:
    return "".join(f"{line}\n" for line in _lines(content, file))


def _lines(content: Json, file: str) -> Iterator[str]:
    for key, value in content.items():
        if isinstance(value, dict) and value:
            for name, each in value.items():
                yield f"{_key(key)}.{_key(name)} = {_value(each, f'{file}: {key}.{name}')}"
        else:
            yield f"{_key(key)} = {_value(value, f'{file}: {key}')}"


def _value(value: object, where: str) -> str:
    if not isinstance(value, list):
        return _inline(value, where)
    entries = [_inline(each, f"{where}[{n}]") for n, each in enumerate(value)]
    if sum(map(len, entries)) <= _LINE_WIDTH:
        return f"[{', '.join(entries)}]"
    return "[\n" + "".join(f" {each},\n" for each in entries) + "]"


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _inline(key, key)


def _inline(value: object, where: str) -> str:
    if value is None:
        raise Refused(f"{where}: is null, which a sweep cannot hold; leave it out")
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_inline(each, f'{where}.{key}')}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(each, f"{where}[{n}]") for n, each in enumerate(value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
