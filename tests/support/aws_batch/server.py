"""A strict stand-in for AWS Batch that real boto3 talks to over HTTP, and that runs each child.

with Minio(tmp_path / "minio") as minio, FakeBatch(tmp_path / "batch", minio) as aws:
    config = aws.config_toml("aws") + minio.config()    # a sweep then names `aws.image`
"""

import collections
import functools
import json
import random
import re
import threading
from pathlib import Path

import boto3
import botocore.session
from botocore.validate import ParamValidator

from sweepd_plugins.executors.aws_batch import BatchConfig
from tests.support.aws_batch.jobs import Fleet
from tests.support.aws_batch.rules import AwsError, defined, require
from tests.support.aws_batch.service import Service
from tests.support.loopback import LoopbackServer
from tests.support.needs import need_program

POLICIES = Path(__file__).parents[3] / "contrib/aws"
ROLE = "arn:aws:iam::123456789012:role/sweepd-"
SECRET_ARN = "arn:aws:secretsmanager:us-east-1:123456789012:secret:db-AbCdEf"
_MODELS = botocore.session.get_session()


def allowed_by(policy):
    """Action to its resources."""
    statements = json.loads((POLICIES / policy).read_text())["Statement"]
    return {action: each["Resource"] for each in statements for action in each["Action"]}


class FakeBatch(Service, LoopbackServer):
    """It allows only the actions of contrib's daemon policy.

    Faults of the service: `throttle`, `fail_next`, `denied`, and those of `Service`.
    Faults of machines: `fleet.fate = lambda job: ...` returns None or one of
      {"stuck": reason}                   stays RUNNABLE until `fleet.enqueue`
      {"fails": ending}                   ends without starting
      {"dies_at": text, "ending": ...}    is killed on printing that; a spot reclaim by default
    where an ending has `statusReason` and perhaps the container's `reason`.
    """

    image = "registry.example/tools@sha256:" + "5" * 64
    secret = ("db", "hunter2 it's")

    def __init__(self, folder, minio, slots=4):
        need_program("curl")
        (folder / "tmp").mkdir(parents=True)
        LoopbackServer.__init__(self)
        Service.__init__(self, Fleet(folder, self._environment, slots))
        self.path = "/usr/bin:/bin"
        """The programs of the image."""
        self.throttle = 0.0
        """The share of calls that get HTTP 429."""
        self.fail_next = collections.defaultdict(list)
        """Action to faults, used up in turn: "drop-reply" (after acting) or "500" (instead)."""
        self.denied = set()
        self.calls = collections.Counter()
        self._allowed = allowed_by("daemon-policy.json")
        self.grant = _job_credentials(minio)
        self._chance = random.Random(0)
        self._lock = threading.Lock()

    def __exit__(self, *error):
        self.fleet.close(self.submitted)
        super().__exit__(*error)

    def serve(self, request):
        status, reply = 200, self.grant
        if request.command == "POST":
            try:
                reply = self.answer(request.path, request.headers, json.loads(request.body()))
            except AwsError as error:
                status, reply = error.status, {"__type": error.code, "message": str(error)}
        if reply is None:
            request.close_connection = True
        else:
            request.reply(status, {"Content-Type": "application/json"}, json.dumps(reply).encode())

    def config(self, **keys):
        return BatchConfig(**self._keys(keys), secrets={self.secret[0]: {"arn": SECRET_ARN}})

    def config_toml(self, name, **keys):
        """The executor's table for a config.toml, which also needs MinIO's `[storage]`."""
        keys = {
            "type": "aws-batch",
            **self._keys(keys),
            f"secrets.{self.secret[0]}.arn": SECRET_ARN,
        }
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        return f"[executors.{name}]\n{''.join(lines)}"

    def _keys(self, keys):
        return {
            "queue": "bench",
            "region": "us-east-1",
            "endpoint": self.url,
            "job_role": f"{ROLE}job",
            "execution_role": f"{ROLE}execution",
            "poll_interval": 0.2,
            "lost_after": 1,
        } | keys

    def _environment(self, job):
        container = defined(job.definition)
        env = {
            "PATH": self.path,
            "TMPDIR": str(self.fleet.folder / "tmp"),
            "HOME": str(self.fleet.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        if container.get("jobRoleArn") or container.get("taskRoleArn"):
            env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{self.url}/credentials"
        values = {SECRET_ARN: self.secret[1]}
        return env | {x["name"]: values[x["valueFrom"]] for x in container.get("secrets", ())}

    def answer(self, path, headers, request):
        """None drops the connection."""
        signed = re.search(r"/(\w+)/aws4_request", headers.get("Authorization", ""))
        if not signed:
            raise AwsError("Missing Authentication Token", "MissingAuthenticationToken", 403)
        name = headers.get("X-Amz-Target", path).replace("/", ".").rpartition(".")[2].lower()
        action = next((x for x in dir(Service) if x.lower() == name), name)
        with self._lock:
            self.calls[action] += 1
            if self._chance.random() < self.throttle:
                raise AwsError("Too Many Requests", "TooManyRequestsException", 429)
            if f"{signed[1]}:{action}" not in self._allowed or action in self.denied:
                raise AwsError(f"not authorized to perform {action}", "AccessDeniedException", 403)
            report = ParamValidator().validate(request, _input_shape(signed[1], action))
            require(not report.has_errors(), report.generate_report())
            fault = self.fail_next[action].pop(0) if self.fail_next[action] else None
            if fault == "500":
                raise AwsError("Internal failure", "ServerException", 500)
            reply = getattr(self, action)(request)
        return None if fault == "drop-reply" else reply


@functools.cache
def _input_shape(service, action):
    return _MODELS.get_service_model(service).operation_model(action).input_shape


def _job_credentials(minio):
    """Real temporary keys, so that a job must send their token too."""
    sts = boto3.Session().client("sts", endpoint_url=minio.url)
    grant = sts.assume_role(RoleArn=f"{ROLE}job", RoleSessionName="job", DurationSeconds=12 * 3600)[
        "Credentials"
    ]
    return {
        "AccessKeyId": grant["AccessKeyId"],
        "Expiration": grant["Expiration"].isoformat(),
        "SecretAccessKey": grant["SecretAccessKey"],
        "Token": grant["SessionToken"],
    }
