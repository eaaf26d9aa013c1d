"""Holds a stand-in's traffic to its forge's official OpenAPI 3 description.

Those belong to others and are not kept here. `SWEEPD_OPENAPI` names a folder with copies, called
`github*.json` and `gitlab*.yaml`. Without it, nothing is checked.
"""

import functools
import itertools
import json
import os
import re
from pathlib import Path

import jsonschema
import yaml

# Here the stand-in follows GitLab's manual, and not its description. The plugin takes either.
_ERRATA = re.compile(
    r"gitlab.*(sha: None is not|access_level: \d+ is not|statuses/.*does not answer 201)"
)


@functools.cache
def descriptions(forge):
    folder = os.environ.get("SWEEPD_OPENAPI")
    paths = sorted(Path(folder).glob(f"{forge}*")) if folder else []
    assert paths or not folder, f"{folder} has no description of {forge}"
    return list(map(Description, paths))


class Description:
    def __init__(self, path):
        text, self.name = path.read_text(), path.name
        is_json = path.suffix == ".json"
        self._whole = json.loads(text) if is_json else yaml.load(text, yaml.CSafeLoader)
        self._paths = {_shape(name): each for name, each in self._whole["paths"].items()}

    def faults(self, call):
        where = f"{self.name}: {call.method} {call.template}"
        operation = self._paths.get(_shape(call.template), {}).get(call.method.lower())
        found = self._of_call(operation, call) if operation else ["is not described"]
        return list(itertools.filterfalse(_ERRATA.match, (f"{where}: {each}" for each in found)))

    def _of_call(self, operation, call):
        parameters = map(self._resolved, operation.get("parameters", ()))
        in_query = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        query = {name: int(v) if v.isdigit() else v for name, v in call.query.items()}
        yield from self._of_value({"properties": in_query}, query, "query")
        if call.body:
            schema = self._content(operation["requestBody"])
            yield from self._of_value(schema, call.body, "body")
            missing = set(schema.get("required", ())) - set(call.body)
            yield from (f"body lacks {name}" for name in missing)
        if 200 <= call.status < 300:
            if not (reply := operation["responses"].get(str(call.status))):
                yield f"does not answer {call.status}"
            else:
                yield from self._of_value(self._content(reply), call.reply, "reply")

    def _resolved(self, node):
        while "$ref" in node:
            node = functools.reduce(dict.get, node["$ref"].split("/")[1:], self._whole)
        return node

    def _content(self, part):
        return self._resolved(self._resolved(part)["content"]["application/json"]["schema"])

    def _of_value(self, schema, value, where):
        """Replies hold only what sweepd reads, so a key may be missing, but none unknown."""
        schema = self._resolved(schema)
        if value is None and schema.get("nullable"):
            return
        if choices := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
            yield from min((list(self._of_value(each, value, where)) for each in choices), key=len)
        elif isinstance(value, dict):
            for key, each in value.items():
                if key in schema.get("properties", {}):
                    yield from self._of_value(schema["properties"][key], each, f"{where}.{key}")
                else:
                    yield f"{where}.{key} is not described"
        elif isinstance(value, list) and "items" in schema:
            for each in value:
                yield from self._of_value(schema["items"], each, f"{where}[]")
        else:
            for error in jsonschema.Draft4Validator(schema).iter_errors(value):
                yield f"{where}: {error.message[:100]}"


def _shape(path):
    return re.sub(r"{\w+}", "{}", path.removeprefix("/api/v4"))
