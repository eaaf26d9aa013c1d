"""JSON Schemas whose keys are described by the docstrings under the fields.

pydantic's `use_attribute_docstrings` does the same when each class is made, which takes a sixth
of the daemon's start.
"""

import ast
import functools
import inspect
import itertools
import textwrap
from collections import ChainMap

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema


class DescribedSchema(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        made, model = super().model_schema(schema), schema["cls"]
        texts = ChainMap(*map(_docstrings, model.__mro__))
        for name, field in model.model_fields.items():
            if name in texts:
                made["properties"][field.alias or name].setdefault("description", texts[name])
        return made


@functools.cache
def _docstrings(owner: type) -> dict[str, str]:
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    except (OSError, TypeError):  # it was not made by a class statement
        return {}
    texts = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts
