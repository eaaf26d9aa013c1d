"""The JSON Schema of sweep files, for editors."""

from typing import Any, Literal

from pydantic import Field, create_model

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.described import DescribedSchema
from sweepd.model.base.values import Json
from sweepd.model.sweep.keys import Stage, Sweep

STAGES_DESCRIPTION = "Further commands, by name, each with its own parameters and executor."


def sweep_schema() -> Json:
    plugins = installed_plugins()
    literal: Any = Literal
    fields: dict[str, Any] = {
        name: (kind.settings, None) for name, kind in sorted(plugins.executors.items.items())
    }
    stage: Any = create_model("Stage", __base__=Stage, **fields)
    described: Any = Field(default_factory=dict, description=STAGES_DESCRIPTION)
    fields["stages"] = (dict[str, stage], described)
    triggers = [
        create_model(
            f"{name.title().replace('-', '')}Trigger",
            __base__=kind.config,
            type=(literal[name], ...),
        )
        for name, kind in sorted(plugins.triggers.items.items())
    ]
    if triggers:
        union: Any = triggers[0]
        for trigger in triggers[1:]:
            union |= trigger
        fields["triggers"] = (list[union], [])
    whole = create_model("Sweep", __base__=Sweep, **fields)
    schema = whole.model_json_schema(schema_generator=DescribedSchema)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
