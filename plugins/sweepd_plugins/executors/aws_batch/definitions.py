"""Job definitions, made from a shape or named by the user, and the images that they run."""

import hashlib
import json
import re
import threading

from sweepd.plugin import Json, Pins, Refused, Shape
from sweepd_plugins.executors.aws_batch import resources
from sweepd_plugins.executors.aws_batch.api import Aws
from sweepd_plugins.executors.aws_batch.config import BatchConfig
from sweepd_plugins.executors.aws_batch.containers import as_ecs_properties, container_of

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
            "resourceRequirements": resources.requirements(shape, fargate),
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
        """A submission can change neither its image nor its secrets, so they must be right."""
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
