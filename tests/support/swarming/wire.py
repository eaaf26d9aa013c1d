"""Protobuf's JSON form, driven by the wire schema. Unlike the real server, typos are errors."""

import base64
import binascii
import json
from datetime import UTC, datetime
from pathlib import Path

SCHEMA = json.loads(Path(__file__).with_name("wire-schema.json").read_text())
METHODS = SCHEMA["services"]["swarming.v2.Tasks"]

INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED, UNIMPLEMENTED, UNAUTHENTICATED = 3, 5, 7, 12, 16
HTTP_STATUS = {2: 500, 3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400}
HTTP_STATUS |= {1: 499, 10: 409, 12: 501, 13: 500, 14: 503, 16: 401}

_ZERO = {"string": "", "bytes": b"", "bool": False, "int32": 0, "int64": 0, "float": 0.0}


class RpcFailure(Exception):
    def __init__(self, code, text):
        super().__init__(text)
        self.code = code


def require(condition, text):
    if not condition:
        raise RpcFailure(INVALID_ARGUMENT, text)


def decode(message, data):
    """A dict under the proto's field names, with zero values for what was left out."""
    require(isinstance(data, dict), f"{message}: not an object")
    left = dict(data)
    decoded = {}
    for field in SCHEMA["messages"][message]:
        given = [left.pop(name) for name in {field["name"], field["json_name"]} if name in left]
        require(len(given) < 2, f"duplicate field {field['name']}")
        if not given or given[0] is None:
            decoded[field["name"]] = _zero(field)
        elif field["repeated"]:
            require(isinstance(given[0], list), f"{field['name']}: not a list")
            decoded[field["name"]] = [_decode_value(field, value) for value in given[0]]
        else:
            decoded[field["name"]] = _decode_value(field, given[0])
    require(not left, f"{message}: unknown fields {sorted(left)}")
    return decoded


def _zero(field):
    if field["repeated"]:
        return []
    if field["kind"] == "enum":
        return next(name for name, number in SCHEMA["enums"][field["type"]].items() if not number)
    return _ZERO.get(field["type"])


def _decode_value(field, value):
    kind, wrong = field["type"], f"{field['name']}: not a valid {field['type']}"
    if field["kind"] == "message":
        return decode(kind, value)
    if field["kind"] == "enum":
        require(value in SCHEMA["enums"][kind], wrong)
        return value
    if kind in ("int32", "int64"):
        require(type(value) in (int, str) and str(value).removeprefix("-").isdigit(), wrong)
        require(abs(int(value)) < 2 ** (int(kind[3:]) - 1), wrong)
        return int(value)
    require(isinstance(value, bool if kind == "bool" else str), wrong)
    try:
        if kind == "bytes":
            return base64.b64decode(value, validate=True)
        if field["kind"] == "well_known":
            return datetime.fromisoformat(value).timestamp()
    except (binascii.Error, ValueError):
        raise RpcFailure(INVALID_ARGUMENT, wrong) from None
    return value


def encode(message, data):
    """The reply as the server words it: lowerCamelCase, int64 as text, no zero values."""
    fields = {field["name"]: field for field in SCHEMA["messages"][message]}
    encoded = {}
    for name, value in data.items():
        field = fields[name]
        if value is None or value == _zero(field):
            continue
        if field["repeated"]:
            encoded[field["json_name"]] = [_encode_value(field, part) for part in value]
        else:
            encoded[field["json_name"]] = _encode_value(field, value)
    return encoded


def _encode_value(field, value):
    match field["json_form"]:
        case "object":
            return encode(field["type"], value)
        case "decimal_string":
            return str(value)
        case "base64_string":
            return base64.b64encode(value).decode()
        case "rfc3339_string":
            return datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    return value
