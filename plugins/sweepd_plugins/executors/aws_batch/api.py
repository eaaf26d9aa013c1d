"""Calls to AWS, with errors sorted by what the caller may conclude from them."""

from collections.abc import Iterator, Sequence
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError, SSLError
from botocore.exceptions import ConnectionError as NoConnection
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from sweepd.plugin import Json, Refused, TryLater
from sweepd_plugins.aws_clients import Clients
from sweepd_plugins.executors.aws_batch import BatchConfig

DESCRIBE_LIMIT = 100
# boto3 would send SubmitJob again after a lost reply, and so start a twin.
_NO_RESENDING = Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 1})
_THROTTLED = {"TooManyRequestsException", "ThrottlingException"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}


class NotDone(TryLater):
    """The call is known to have had no effect, which is not so of every `TryLater`."""


class _Throttled(NotDone):
    pass


class Aws:
    def __init__(self, config: BatchConfig) -> None:
        self._config = config
        self._clients = Clients(self._connect)

    @property
    def region(self) -> str:
        return str(self._clients.get("batch", None).meta.region_name)

    @retry(
        retry=retry_if_exception_type(_Throttled),
        wait=wait_random_exponential(0.05, max=2),
        stop=stop_after_attempt(8),
        reraise=True,
    )
    def call(self, service: str, action: str, request: Json, region: str | None = None) -> Json:
        try:
            reply: Json = getattr(self._clients.get(service, region), action)(**request)
        except ClientError as error:
            raise _answered(service, error) from None
        except ParamValidationError as error:
            raise Refused(f"{service}: {error}") from None
        except BotoCoreError as error:
            never_sent = isinstance(error, NoConnection) and not isinstance(error, SSLError)
            kind = NotDone if never_sent else TryLater
            raise kind(f"cannot reach AWS ({service}): {error}") from None
        return reply

    def batch(self, action: str, **request: Any) -> Json:
        return self.call("batch", action, request)

    def pages(self, action: str, key: str, **request: Any) -> Iterator[Json]:
        while True:
            reply = self.batch(action, **request)
            yield from reply.get(key, ())
            if not reply.get("nextToken"):
                return
            request["nextToken"] = reply["nextToken"]

    def describe(self, job_ids: Sequence[str]) -> dict[str, Json]:
        """Describe jobs, by id. A job that Batch does not know is left out."""
        return {
            job["jobId"]: job
            for at in range(0, len(job_ids), DESCRIBE_LIMIT)
            for job in self.batch("describe_jobs", jobs=job_ids[at : at + DESCRIBE_LIMIT])["jobs"]
        }

    def _connect(self, service: str, region: str | None) -> Any:
        session: Any = boto3.Session(region_name=region or self._config.region)
        if not session.region_name:
            raise Refused("AWS Batch needs a region; add `region` to the executor's config")
        if session.get_credentials() is None:
            raise Refused("AWS Batch needs credentials; the daemon found none in the usual chain")
        return session.client(service, endpoint_url=self._config.endpoint, config=_NO_RESENDING)


class NoSuchResource(Refused):
    pass


def _answered(service: str, error: ClientError) -> Exception:
    fault = error.response.get("Error", {})
    code = fault.get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    text = f"{service}:{error.operation_name}: {fault.get('Message', '').rstrip('.')} ({code})"
    if status == 429 or code in _THROTTLED:
        return _Throttled(text)
    if code in _EXPIRED:
        return NotDone(text)
    # A status with no code of AWS's comes from something in between.
    if status >= 500 or code.isdigit():
        return TryLater(text)
    if code == "ResourceNotFoundException":
        return NoSuchResource(text)
    if status == 403 or code == "AccessDeniedException":
        return Refused(f"{text}; check the daemon's AWS credentials and their IAM policy")
    return Refused(text)
