"""Writes validated tables as JSON, and reads them back without judging them again.

Reading checks only keys and types, so a release with stricter rules still opens what an earlier
one accepted. A key that was added since takes its default.

pydantic has no such reader: `model_validate` applies every validator and limit, and
`model_construct` checks nothing and leaves nested tables as dicts.
"""

import datetime
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from sweepd.model.base.values import Json, WrittenFloat, check_keys

# What JSON cannot spell is stored as [null, kind, text]. TOML has no null, so no list looks so.
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "float": WrittenFloat,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


def to_stored(value: object) -> Any:
    """A value as JSON. Defaults are written out, so that a later release may change them."""
    if isinstance(value, BaseModel):
        return {name: to_stored(each) for name, each in value}
    if isinstance(value, dict):
        return {name: to_stored(each) for name, each in value.items()}
    if isinstance(value, list):
        return [to_stored(each) for each in value]
    if isinstance(value, WrittenFloat):
        return [None, "float", value.text]
    if isinstance(value, datetime.date | datetime.time):
        return [None, type(value).__name__, value.isoformat()]
    return value


def from_stored(annotation: Any, stored: object, key: str) -> Any:
    """A value of the annotated type, from its JSON. A `ValueError` names the key at fault."""
    match stored:
        case [None, str(name), str(text)] if name in _FROM_TEXT:
            stored = _FROM_TEXT[name](text)
    tables = []
    for kind, arguments in _alternatives(annotation):
        if isinstance(stored, dict):
            if kind in (dict, Any):
                inner = arguments[1] if arguments else Any
                return {name: from_stored(inner, v, f"{key}.{name}") for name, v in stored.items()}
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                tables.append(kind)
        elif isinstance(stored, list):
            if kind in (list, Any):
                return [from_stored(arguments[0] if arguments else Any, v, key) for v in stored]
        elif kind is Literal:
            if stored in arguments:
                return stored
        elif kind is Any or isinstance(stored, int | float if kind is float else kind):
            return stored
    if tables and isinstance(stored, dict):
        likest = max(tables, key=lambda table: len(stored.keys() & table.model_fields))
        return _table(likest, stored, key)
    raise ValueError(f"{key} has a value of an unknown kind")


def _table(model: type[BaseModel], stored: Json, key: str) -> BaseModel:
    fields = model.model_fields
    check_keys(stored, fields, f"{key}.")
    for name, field in fields.items():
        if field.is_required() and name not in stored:
            raise ValueError(f"{key}.{name} is missing")
    values = {n: from_stored(fields[n].annotation, v, f"{key}.{n}") for n, v in stored.items()}
    return model.model_construct(**values)


@functools.cache
def _alternatives(annotation: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each type that an annotation allows, with its arguments and without its validators."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [each for argument in arguments for each in _alternatives(argument)]
    return [(origin or annotation, arguments)]
