"""Job definitions, made from a shape or named by the user, with their containers and sizes."""

import hashlib
import json
import math
import re
import threading

from sweepd.plugin import Json, Pins, Refused, Shape
from sweepd_plugins.executors.aws_batch import BatchConfig
from sweepd_plugins.executors.aws_batch.api import Aws

_CONTAINER_NAME = "main"


def container_of(described: Json) -> Json:
    """Return the container of a job or definition in plain form, or {} unless there is just one."""
    tasks = described.get("ecsProperties", {}).get("taskProperties", ())
    found: list[Json] = [task | each for task in tasks for each in task.get("containers", ())]
    if len(found) == 1:
        return found[0]
    return described.get("containerProperties") or described.get("container") or {}


def as_ecs_properties(container: Json) -> Json:
    """Reword a container as `ecsProperties`, which managed instances need."""
    roles = {"jobRoleArn": "taskRoleArn", "executionRoleArn": "executionRoleArn"}
    task = {roles[key]: value for key, value in container.items() if key in roles}
    rest = {key: value for key, value in container.items() if key not in roles}
    return {
        "taskProperties": [
            task | {"containers": [rest | {"name": _CONTAINER_NAME, "essential": True}]}
        ]
    }


def container_overrides(definition: Json, overrides: Json) -> Json:
    """Return the part of a submission that changes the definition's container."""
    if "ecsProperties" not in definition:
        return {"containerOverrides": overrides}
    named = overrides | {"name": container_of(definition).get("name", "Default")}
    return {"ecsPropertiesOverride": {"taskProperties": [{"containers": [named]}]}}


_DEFAULT_MIB = 2048
_FARGATE_MIB = {
    0.25: [512, 1024, 2048],
    0.5: range(1024, 4097, 1024),
    1: range(2048, 8193, 1024),
    2: range(4096, 16385, 1024),
    4: range(8192, 30721, 1024),
    8: range(16384, 61441, 4096),
    16: range(32768, 122881, 8192),
    32: [61440, 122880, 249856],
}


def resource_requirements(shape: Shape, fargate: bool) -> list[Json]:
    cpu = shape.cpu or 1
    mib = max(4, math.ceil(shape.memory / 2**20)) if shape.memory else _DEFAULT_MIB
    if fargate and shape.gpu:
        raise Refused("resources.gpu: Fargate has no GPUs; use an executor with an EC2 queue")
    cpu, mib = _fargate_size(cpu, mib) if fargate else (math.ceil(cpu), mib)
    amounts = {"VCPU": f"{cpu:g}", "MEMORY": mib, "GPU": shape.gpu}
    return [{"type": kind, "value": str(value)} for kind, value in amounts.items() if value]


def resource_overrides(shape: Shape, fargate: bool) -> list[Json]:
    """Return the sizes that the sweep sets, for a user's own definition. Fargate needs a pair."""
    paired = fargate and (shape.cpu or shape.memory)
    asked = {"VCPU": shape.cpu or paired, "MEMORY": shape.memory or paired, "GPU": shape.gpu}
    return [entry for entry in resource_requirements(shape, fargate) if asked[entry["type"]]]


def _fargate_size(cpu: float, mib: int) -> tuple[float, int]:
    for size, memories in _FARGATE_MIB.items():
        if size >= cpu and memories[-1] >= mib:
            return size, next(memory for memory in memories if memory >= mib)
    raise Refused("resources: Fargate offers at most 32 CPUs and 244GiB; ask for less, or use EC2")


_ECR_IMAGE = re.compile(
    r"(?P<name>(?P<registry>\d{12})\.dkr\.ecr\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(?:\.cn)?"
    r"/(?P<repository>[^:@]+))(?::(?P<tag>[^:@]+))?"
)


class Definitions:
    def __init__(self, aws: Aws, config: BatchConfig) -> None:
        self._aws, self._config = aws, config
        # Two batches that both found none would each register a revision.
        self._registering = threading.Lock()

    def pin(self, shape: Shape) -> Pins:
        if not shape.settings.job_definition:
            return self._pin_image(shape.image or "")
        definition = self._users_own(shape, shape.settings.job_definition)
        arn, image = definition["jobDefinitionArn"], container_of(definition)["image"]
        loose = f"the job definition names {image} by tag; name it by digest"
        return Pins({"job_definition": arn}, "" if "@sha256:" in image else loose)

    def find_or_register(self, shape: Shape, pins: Json) -> Json:
        if shape.settings.job_definition:
            name = pins.get("job_definition", shape.settings.job_definition)
            return self._users_own(shape, name)
        content = self._content(shape, pins.get("image") or shape.image or "")
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        name = f"sweepd-{digest[:32]}"
        with self._registering:
            return self._newest(name) or content | self._aws.batch(
                "register_job_definition", jobDefinitionName=name, **content
            )

    def _pin_image(self, image: str) -> Pins:
        if "@sha256:" in image:
            return Pins({"image": image})
        if not (parts := _ECR_IMAGE.fullmatch(image)):
            return Pins({}, f"the tag of {image} cannot be resolved outside ECR; name a digest")
        request = {
            "registryId": parts["registry"],
            "repositoryName": parts["repository"],
            "imageIds": [{"imageTag": parts["tag"] or "latest"}],
        }
        try:
            reply = self._aws.call("ecr", "describe_images", request, parts["region"])
        except Refused as error:
            return Pins({}, f"the tag of {image} could not be resolved: {error}")
        return Pins({"image": f"{parts['name']}@{reply['imageDetails'][0]['imageDigest']}"})

    def _content(self, shape: Shape, image: str) -> Json:
        config, fargate = self._config, self._config.platform == "fargate"
        address = "ENABLED" if config.public_ip else "DISABLED"
        container = {
            "image": image,
            "resourceRequirements": resource_requirements(shape, fargate),
            "jobRoleArn": config.job_role,
            "executionRoleArn": config.execution_role,
            "secrets": self._secrets(shape),
            "networkConfiguration": fargate and {"assignPublicIp": address},
        }
        container = {key: value for key, value in container.items() if value}
        platform = config.platform.upper().replace("-", "_")
        content: Json = {"type": "container", "platformCapabilities": [platform]}
        if config.platform == "managed-instances":
            return content | {"ecsProperties": as_ecs_properties(container)}
        return content | {"containerProperties": container}

    def _secrets(self, shape: Shape) -> list[Json]:
        return [
            {"name": variable, "valueFrom": self._config.secrets[name].arn}
            for variable, name in sorted(shape.secrets.items())
        ]

    def _users_own(self, shape: Shape, name: str) -> Json:
        # A submission can change neither its image nor its secrets, so they must be right.
        key = f"aws-batch.job_definition: {name}"
        if not (definition := self._newest(name)):
            raise Refused(f"{key} is not an active job definition; register it, or remove the key")
        if not (container := container_of(definition)):
            raise Refused(f"{key} is not for one ECS container; use a definition that is")
        if shape.image and shape.image != container["image"]:
            raise Refused(f"{key} runs {container['image']}, not the sweep's `image`; remove one")
        for secret in self._secrets(shape):
            if secret not in container.get("secrets", ()):
                raise Refused(f"{key} lacks the secret {secret['name']}; add it there, by its ARN")
        return definition

    def _newest(self, name: str) -> Json | None:
        # Batch looks up an ARN only if it has a revision.
        bare = name.rpartition("/")[2]
        request: Json = {"jobDefinitions": [name]} if ":" in bare else {"jobDefinitionName": bare}
        found = self._aws.pages(
            "describe_job_definitions", "jobDefinitions", status="ACTIVE", **request
        )
        return max(found, key=lambda definition: definition["revision"], default=None)
