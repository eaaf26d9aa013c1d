"""Registers the AWS Batch executor, with its keys in the config and in a sweep's `[aws-batch]`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sweepd.plugin import Duration, Executor, ExecutorContext, ExecutorType, Table, Text, hookimpl
from sweepd.plugin._internal import matching
from sweepd_plugins.addresses import HttpAddress

_Role = Annotated[
    str,
    matching(
        r"arn:[a-z-]+:iam::\d{12}:role/\S+",
        'must be an ARN, like "arn:aws:iam::123456789012:role/sweepd-job"',
    ),
]
_Region = Annotated[
    str, matching(r"[a-z]+(-[a-z0-9]+)+", 'is not a region; write it like "eu-west-1"')
]
_Queue = Annotated[str, matching(r"[\w:/-]{1,256}", "must be a job queue's name or ARN")]


class SecretReference(Table):
    arn: Annotated[str, matching(r"arn:\S+", "must be the ARN of the secret, never its value")]
    """A Secrets Manager secret or a Parameter Store parameter that `execution_role` may read."""


class BatchConfig(Table):
    queue: _Queue
    """The job queue's name or ARN."""
    region: _Region | None = None
    """Default: the one that the AWS environment or profile names."""
    endpoint: HttpAddress | None = None
    """One address for Batch, CloudWatch Logs and ECR in place of AWS's own."""
    platform: Literal["ec2", "fargate", "managed-instances"] = "ec2"
    """What the queue's compute environments are."""
    job_role: _Role | None = None
    """The role that jobs run as. It must reach the S3 storage."""
    execution_role: _Role | None = None
    """The role that pulls images and reads secrets. Only plain EC2 jobs can do without."""
    public_ip: bool = False
    """On Fargate, give each job a public address. Without one it needs NAT or VPC endpoints."""
    share_identifier: str | None = None
    """Needed on a fair-share queue, and refused on any other."""
    secrets: dict[str, SecretReference] = Field(default_factory=dict)
    """The secrets that sweeps may name."""
    poll_interval: Duration = Field(default=10.0, gt=0)
    """How often Batch is asked about jobs."""
    lost_after: Duration = 120.0
    """How long a job may be absent from Batch's answers before it is taken not to exist."""

    @model_validator(mode="after")
    def _public_ip_needs_fargate(self) -> Self:
        if self.public_ip and self.platform != "fargate":
            raise ValueError('public_ip is only for platform = "fargate"; remove it')
        return self


class BatchSettings(Table):
    job_definition: str | None = None
    """The name, `name:revision` or ARN of your own definition, in place of one made by sweepd."""
    tags: dict[str, Text] = Field(default_factory=dict)
    """Tags for the jobs and their ECS tasks."""


def _create(config: BatchConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.aws_batch.executor import BatchExecutor

    return BatchExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(name="aws-batch", config=BatchConfig, settings=BatchSettings, create=_create)
    ]
