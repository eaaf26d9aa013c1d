"""The OpenAPI document, made from the endpoints that are really served."""

import inspect
import re
from collections.abc import Sequence

from pydantic.json_schema import models_json_schema

from sweepd import version
from sweepd.model.base.values import Json
from sweepd.web.endpoints import Endpoint

_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def document(endpoints: Sequence[Endpoint]) -> Json:
    bodies = dict.fromkeys(endpoint.body for endpoint in endpoints if endpoint.body)
    _, schemas = models_json_schema(
        [(body, "validation") for body in bodies], ref_template="#/components/schemas/{model}"
    )
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        path = endpoint.path.replace(":path}", "}")
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, path)
    return {
        "openapi": "3.1.0",
        "info": {"title": "sweepd", "version": version.VERSION},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas["$defs"] | {"Error": _ERROR},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json(schema: str) -> Json:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}


def _operation(endpoint: Endpoint, path: str) -> Json:
    text = {"schema": {"type": "string"}}
    in_path = [{"name": n, "in": "path", "required": True} for n in re.findall(r"{(\w+)}", path)]
    in_query = [{"name": n, "in": "query", "description": d} for n, d in endpoint.query.items()]
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler) or "",
        "parameters": [parameter | text for parameter in in_path + in_query],
        "responses": {
            "2XX": {"description": "Done.", "content": {endpoint.media_type: {}}},
            "default": {"description": "What is wrong, and the mend.", "content": _json("Error")},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": _json(endpoint.body.__name__)}
    return operation
