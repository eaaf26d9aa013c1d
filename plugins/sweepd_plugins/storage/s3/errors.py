"""Sorts boto3's errors into those that waiting can fix and those that it cannot."""

from collections.abc import Iterator
from contextlib import contextmanager

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from urllib3.exceptions import HTTPError

from sweepd.plugin import NotFound, Refused, TryLater

_MISSING = {"404", "NoSuchKey", "NoSuchVersion"}
_CHANGED = {"412", "PreconditionFailed"}
_PASSING = {
    "ExpiredToken",
    "TokenRefreshRequired",
    "RequestTimeout",
    "RequestTimeTooSkewed",
    "OperationAborted",
}
_CREDENTIALS = "check the daemon's AWS credentials"
_PERMISSIONS = f"{_CREDENTIALS}, which need s3:ListBucket and s3:GetObject, PutObject, DeleteObject"
_FIXES = {
    "403": _PERMISSIONS,
    "AccessDenied": _PERMISSIONS,
    "InvalidAccessKeyId": _CREDENTIALS,
    "SignatureDoesNotMatch": _CREDENTIALS,
    "NoSuchBucket": "create the bucket, or correct its name",
}


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def translated(uri: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise _answered(uri, error) from None
    except ParamValidationError:
        raise Refused(f"{uri} is not a valid address; write it like s3://bucket/key") from None
    except (BotoCoreError, Boto3Error, HTTPError) as error:
        # The transfer manager wraps the service's answer in an error of its own.
        if isinstance(error.__context__, ClientError):
            raise _answered(uri, error.__context__) from None
        raise TryLater(f"cannot reach {uri}: {error}") from None


def _answered(uri: str, error: ClientError) -> Exception:
    code = code_of(error)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    if code in _MISSING:
        return NotFound(f"{uri} does not exist")
    if code in _CHANGED:
        return NotFound(f"{uri} has changed since it was looked up")
    text = f"{uri}: {error.response.get('Error', {}).get('Message', '').rstrip('.')} ({code})"
    if status >= 500 or status in (408, 429) or code in _PASSING:
        return TryLater(text)
    return Refused(f"{text}; {_FIXES[code]}" if code in _FIXES else text)
