"""What AWS Batch is documented to refuse."""

import json
import re

FARGATE_PAIRS = {
    "0.25": {512, 1024, 2048},
    "0.5": {1024 * n for n in range(1, 5)},
    "1": {1024 * n for n in range(2, 9)},
    "2": {1024 * n for n in range(4, 17)},
    "4": {1024 * n for n in range(8, 31)},
    "8": {1024 * n for n in range(16, 61, 4)},
    "16": {1024 * n for n in range(32, 121, 8)},
    "32": {61440, 122880, 249856},
}


class AwsError(Exception):
    def __init__(self, message, code="ClientException", status=400):
        super().__init__(message)
        self.code, self.status = code, status


def require(condition, message):
    if not condition:
        raise AwsError(message)


def check_name(name):
    require(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", name), f"invalid name {name}")


def check_container(container, fargate):
    require(all(container.get("command", ())), "Command cannot contain empty strings")
    for variable in [*container.get("environment", ()), *container.get("secrets", ())]:
        require(not variable["name"].startswith("AWS_BATCH"), "AWS_BATCH is a reserved prefix")
    require(not {"vcpus", "memory"} & container.keys(), "use resourceRequirements")
    sizes = {entry["type"]: entry["value"] for entry in container.get("resourceRequirements", ())}
    if fargate and sizes:
        require("GPU" not in sizes, "Fargate has no GPU")
        pairs = FARGATE_PAIRS.get(sizes.get("VCPU"), ())
        require(int(sizes.get("MEMORY", 0)) in pairs, "Fargate resource requirements not valid")
    else:
        require(all(x.isdigit() and int(x) >= 1 for x in sizes.values()), "must be whole numbers")
        require(int(sizes.get("MEMORY", 4)) >= 4, "Memory must be at least 4 Mib")
    return sizes


def container_in(described, plain, ecs):
    """The one container of a definition or a submission, with its task's fields."""
    require(plain not in described or ecs not in described, f"give {plain} or {ecs}")
    if ecs not in described:
        return described.get(plain, {})
    [task] = described[ecs]["taskProperties"]
    [container] = task["containers"]
    return task | container


def defined(definition):
    return container_in(definition, "containerProperties", "ecsProperties")


def overridden(request):
    return container_in(request, "containerOverrides", "ecsPropertiesOverride")


def is_fargate(definition):
    return definition.get("platformCapabilities") == ["FARGATE"]


def check_definition(request):
    require(len(json.dumps(request)) <= 24 * 1024, "Job definition size must be less than 24KiB")
    check_name(request["jobDefinitionName"])
    container, fargate = defined(request), is_fargate(request)
    if request.get("platformCapabilities") == ["MANAGED_INSTANCES"]:
        require("ecsProperties" in request, "MANAGED_INSTANCES must use ecsProperties")
    require({"VCPU", "MEMORY"} <= check_container(container, fargate).keys(), "needs resources")
    require(container.get("image"), "Image is required")
    if fargate or container.get("secrets"):
        require(container.get("executionRoleArn"), "executionRoleArn must be provided")
    require(fargate or "networkConfiguration" not in container, "not applicable for EC2")


def check_submission(request, definition, fair_share):
    require(len(json.dumps(request)) <= 30 * 1024, "Job size must be less than 30KiB")
    check_name(request["jobName"])
    check_container(overridden(request), is_fargate(definition))
    wrong = "containerOverrides" if "ecsProperties" in definition else "ecsPropertiesOverride"
    require(wrong not in request, f"{wrong} does not fit the job definition")
    require(overridden(request).get("name") == defined(definition).get("name"), "no such container")
    size = request.get("arrayProperties", {"size": 2})["size"]
    require(2 <= size <= 10_000, "Array job size must be between 2 and 10000")
    require(1 <= request.get("retryStrategy", {}).get("attempts", 1) <= 10, "1 to 10 attempts")
    seconds = request.get("timeout", {}).get("attemptDurationSeconds", 60)
    require(seconds >= 60, "AttemptDurationSeconds must be at least 60 seconds")
    require(len(request.get("tags", {})) <= 50, "at most 50 tags")
    require(("shareIdentifier" in request) == fair_share, "shareIdentifier does not fit the queue")
    has_priority = "schedulingPriorityOverride" in request or "schedulingPriority" in definition
    require(has_priority or not fair_share, "a fair-share queue needs a scheduling priority")
