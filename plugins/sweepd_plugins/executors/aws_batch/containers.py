"""A job's one container, which Batch words in two ways. Managed instances need `ecsProperties`."""

from sweepd.plugin import Json

_NAME = "main"


def container_of(described: Json) -> Json:
    """Of a job or a definition, in the plain form. Empty unless it has exactly one."""
    tasks = described.get("ecsProperties", {}).get("taskProperties", ())
    found: list[Json] = [task | each for task in tasks for each in task.get("containers", ())]
    if len(found) == 1:
        return found[0]
    return described.get("containerProperties") or described.get("container") or {}


def as_ecs_properties(container: Json) -> Json:
    roles = {"jobRoleArn": "taskRoleArn", "executionRoleArn": "executionRoleArn"}
    task = {roles[key]: value for key, value in container.items() if key in roles}
    rest = {key: value for key, value in container.items() if key not in roles}
    return {"taskProperties": [task | {"containers": [rest | {"name": _NAME, "essential": True}]}]}


def overriding(definition: Json, overrides: Json) -> Json:
    """The part of a submission that changes the definition's container."""
    if "ecsProperties" not in definition:
        return {"containerOverrides": overrides}
    named = overrides | {"name": container_of(definition).get("name", "Default")}
    return {"ecsPropertiesOverride": {"taskProperties": [{"containers": [named]}]}}
