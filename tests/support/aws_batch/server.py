"""A strict stand-in for AWS Batch that real boto3 talks to over HTTP, and that runs each child.

with Minio(tmp_path / "minio") as minio, FakeBatch(tmp_path / "batch", minio) as aws:
    config = aws.config_toml("aws") + minio.config()    # a sweep then names `aws.image`
"""

import collections
import contextlib
import functools
import json
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import botocore.session
from botocore.validate import ParamValidator

from sweepd_plugins.executors.aws_batch import BatchConfig
from tests.support.aws_batch.jobs import Fleet
from tests.support.aws_batch.rules import AwsError, defined, require
from tests.support.aws_batch.service import Service
from tests.support.needs import need_program

POLICIES = Path(__file__).parents[3] / "contrib/aws"
ROLE = "arn:aws:iam::123456789012:role/sweepd-"
SECRET_ARN = "arn:aws:secretsmanager:us-east-1:123456789012:secret:db-AbCdEf"
_MODELS = botocore.session.get_session()


def allowed_by(policy):
    """Action to its resources."""
    statements = json.loads((POLICIES / policy).read_text())["Statement"]
    return {action: each["Resource"] for each in statements for action in each["Action"]}


class FakeBatch(Service):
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
        super().__init__(Fleet(folder, self._environment, slots))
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
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.aws = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.fleet.close(self.submitted)
        self._server.shutdown()
        self._server.server_close()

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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(200, self.server.aws.grant)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            reply = self.server.aws.answer(self.path, self.headers, request)
        except AwsError as error:
            self._send(error.status, {"__type": error.code, "message": str(error)})
            return
        if reply is None:
            self.close_connection = True
        else:
            self._send(200, reply)

    def _send(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        # Tests kill both daemons and jobs.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass
