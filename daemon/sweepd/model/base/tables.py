"""Strict TOML tables, their field types, and errors that name the file, the key and the fix."""

import math
import re
import typing
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema
from pydantic_core import ErrorDetails

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.values import Value, as_text, as_value


class Table(BaseModel):
    """A table of a sweep or config file. Unknown keys and loose types are errors."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d|w) ?")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kKMGT])(i)?)?B?")


def _seconds(raw: object) -> float:
    if isinstance(raw, str) and re.fullmatch(_NUMBER, raw):
        raw = float(raw)
    if isinstance(raw, str) and raw and not _DURATION_PART.sub("", raw):
        raw = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(raw))
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not 0 <= raw < 1e10:
        raise ValueError('is not a duration; write it like "90s" or "1h30m", or as seconds')
    return float(raw)


def as_bytes(raw: object) -> int:
    if isinstance(raw, str) and (match := _SIZE.fullmatch(raw)):
        number, prefix, binary = match.groups()
        power = " KMGT".index((prefix or " ").upper())
        raw = math.ceil(float(number) * (1024 if binary else 1000) ** power)
    if isinstance(raw, bool) or not isinstance(raw, int) or not 0 <= raw < 2**62:
        raise ValueError('is not a size; write it like "512MiB" or "2GB", or as bytes')
    return raw


def _share(raw: object) -> float:
    if isinstance(raw, str) and (match := re.fullmatch(r"(\d*\.?\d+) ?(%?)", raw)):
        raw = float(f"{match[1]}e-2" if match[2] else match[1])
    # A bare 5 or 1 is far more likely to be meant as a percentage than as a multiple.
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not 0 <= raw < 1:
        raise ValueError('is not a share below 100%; write it like "5%" or 0.05')
    return float(raw)


def _time_limit(raw: object) -> float:
    if not (seconds := _seconds(raw)):
        raise ValueError("must be above 0; leave it out for no limit")
    return seconds


_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})
_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Duration = Annotated[float, BeforeValidator(_seconds), _TEXT_OR_NUMBER]
TimeLimit = Annotated[float, BeforeValidator(_time_limit), _TEXT_OR_NUMBER]
Share = Annotated[float, BeforeValidator(_share), _TEXT_OR_NUMBER]
Size = Annotated[int, BeforeValidator(as_bytes), _TEXT_OR_NUMBER]
Scalar = Annotated[Value, BeforeValidator(as_value), _SCALAR]
Text = Annotated[str, BeforeValidator(lambda raw: as_text(as_value(raw))), _SCALAR]

TableT = TypeVar("TableT", bound=BaseModel)


def validate(model: type[TableT], data: object, file: str, under: Sequence[str] = ()) -> TableT:
    """Build `model`, or refuse with one line for each fault. Values are never echoed."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = dict.fromkeys(_describe(model, fault, under) for fault in error.errors())
        raise Refused("\n".join(f"{file}: {fault}" for fault in faults)) from None


_FIXES = {
    "missing": "is required; add it",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "list_type": "must be a list, written in square brackets",
    "string_type": "must be text; put it in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
}


def _describe(model: type[BaseModel], fault: ErrorDetails, under: Sequence[str]) -> str:
    path = [part for part in (*under, *fault["loc"]) if part != "[key]"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    if fault["type"] == "extra_forbidden":
        *parents, name = fault["loc"]
        fix = f"unknown key; {suggestion(str(name), _keys_at(model, parents))}"
    else:
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
        fix = _FIXES.get(fault["type"], message)
    return f"{key}: {fix}" if key else fix


def _keys_at(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    for part in path:
        for name, field in model.model_fields.items():
            if part == (field.alias or name):
                model = next(_tables_in(field.annotation), model)
                break
    return [field.alias or name for name, field in model.model_fields.items()]


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _tables_in(argument)
