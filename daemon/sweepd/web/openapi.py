"""The OpenAPI document, made from the endpoints that are really served."""

import inspect
import re
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import models_json_schema

from sweepd import api, version
from sweepd.model.base.described import DescribedSchema
from sweepd.model.base.values import Json
from sweepd.web.endpoints import Endpoint

_REF = "#/components/schemas/{model}"


def document(endpoints: Sequence[Endpoint]) -> Json:
    bodies = dict.fromkeys(endpoint.body for endpoint in endpoints if endpoint.body)
    _, schemas = models_json_schema(
        [(body, "validation") for body in bodies],
        ref_template=_REF,
        schema_generator=DescribedSchema,
    )
    paths: dict[str, Json] = {}
    replies = _reply_schemas([api.Error, *(endpoint.reply for endpoint in endpoints)])
    for endpoint, reply in zip(endpoints, replies["prefixItems"][1:], strict=True):
        path = endpoint.path.replace(":path}", "}")
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, path, reply)
    return {
        "openapi": "3.1.0",
        "info": {"title": "sweepd", "version": version.VERSION},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas["$defs"] | replies["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _reply_schemas(types: list[object]) -> Json:
    """The replies' schemas, made as one tuple so that they share their definitions."""
    together: Any = GenericAlias(tuple, tuple(types))
    adapter = TypeAdapter[object](together, config=ConfigDict(use_attribute_docstrings=True))
    return adapter.json_schema(ref_template=_REF)


def _json(schema: str) -> Json:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}


def _operation(endpoint: Endpoint, path: str, reply: Json) -> Json:
    content = {endpoint.media_type: {"schema": reply} if endpoint.reply else {}}
    text = {"schema": {"type": "string"}}
    in_path = [{"name": n, "in": "path", "required": True} for n in re.findall(r"{(\w+)}", path)]
    in_query = [{"name": n, "in": "query", "description": d} for n, d in endpoint.query.items()]
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler) or "",
        "parameters": [parameter | text for parameter in in_path + in_query],
        "responses": {
            "2XX": {"description": "Done.", "content": content},
            "default": {"description": "What is wrong, and the fix.", "content": _json("Error")},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": _json(endpoint.body.__name__)}
    return operation
