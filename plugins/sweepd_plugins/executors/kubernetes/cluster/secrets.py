"""Reading Secrets, only to hide their values where the launcher is not there to do it."""

import base64
from collections.abc import Iterable

from sweepd.plugin import Refused
from sweepd_plugins.executors.kubernetes.cluster.api import Api, ApiRefusal, path_of
from sweepd_plugins.executors.kubernetes.settings import SecretKey


def read_secrets(api: Api, namespace: str, keys: Iterable[SecretKey]) -> list[bytes]:
    values = []
    for key in keys:
        try:
            secret = api.get(f"{path_of('secrets', namespace)}/{key.name}") or {}
        except ApiRefusal as refusal:
            raise Refused(
                f"secrets: without the launcher, sweepd must read Secret {key.name!r} to mask it "
                f"in logs; allow it to `get` that Secret. {refusal}"
            ) from None
        # If it is missing the pod cannot start, and says so.
        if value := base64.b64decode(secret.get("data", {}).get(key.key, "")).strip():
            values.append(value)
    return values
