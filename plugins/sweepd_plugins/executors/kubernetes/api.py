"""A client for the Kubernetes API server, on plain JSON. Each failure is temporary or final."""

import base64
import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from sweepd.plugin import Json, Refused, TryLater, read_file
from sweepd_plugins.executors.kubernetes import KubernetesConfig, SecretKey

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Connection:
    configuration: Any
    pool: urllib3.PoolManager
    """The client's own, with its certificates and proxy. Its generated methods are passed over:
    they differ between releases, decode logs as text, and take seconds to model a pod list."""
    namespace: str
    context: str
    """The name of the kubeconfig's context. Empty in a pod."""

    @property
    def host(self) -> str:
        return str(self.configuration.host).rstrip("/")

    def credentials(self) -> dict[str, str]:
        """Return headers for one request. This renews a token that is known to be near its end."""
        settings = self.configuration.auth_settings().values()
        return {each["key"]: each["value"].strip() for each in settings if each["value"]}


def connect(config: KubernetesConfig, executor: str) -> Connection:
    """Read the kubeconfig and token files as they are now."""
    import kubernetes

    configuration = kubernetes.client.Configuration()
    configuration.connection_pool_maxsize = 64
    file = config.kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not file and not config.context and "KUBERNETES_SERVICE_HOST" in os.environ
    file = os.path.expanduser(file or "~/.kube/config")
    try:
        if in_cluster:
            kubernetes.config.load_incluster_config(configuration)
            context, namespace = "", _OWN_NAMESPACE.read_text().strip()
        else:
            for part in filter(os.path.exists, map(os.path.expanduser, file.split(os.pathsep))):
                read_file(Path(part))  # the client would wait for ever on a pipe
            kubernetes.config.load_kube_config(
                file, config.context, configuration, persist_config=False
            )
            contexts, current = kubernetes.config.list_kube_config_contexts(file)
            chosen = next((each for each in contexts if each["name"] == config.context), current)
            context, namespace = chosen["name"], chosen["context"].get("namespace", "default")
    # The loader lets through whatever a malformed file makes it trip over.
    except Exception as error:
        source = "the pod's service account" if in_cluster else file
        # Only the client's own messages are sure not to quote the file, which holds a token.
        known = isinstance(error, kubernetes.config.ConfigException | OSError)
        raise Refused(
            f"executors.{executor}: cannot load {source} ({error if known else 'malformed'}); "
            "check `kubeconfig` and `context`"
        ) from None
    pool = kubernetes.client.ApiClient(configuration).rest_client.pool_manager
    return Connection(configuration, pool, config.namespace or namespace, context)


CALL_SECONDS = 30
"""The server is told this too, so a call that has not landed by then never will."""
_PAGE = 500
_RELOAD_SECONDS = 10
_DENIED = re.compile(
    r'User "(?:system:serviceaccount:([^:"]+):)?[^"]*" cannot .* in the namespace "([^"]+)"'
)


class ApiRefusal(Refused):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Kubernetes refused: {message}")
        self.status = status


def path_of(plural: str, namespace: str | None, api_version: str = "v1") -> str:
    root = "/apis" if "/" in api_version else "/api"
    return f"{root}/{api_version}{f'/namespaces/{namespace}' if namespace else ''}/{plural}"


class Stream:
    """A response that is read as it comes, and that another thread can break off."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._response.stream(2**16)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise TryLater(f"a stream from Kubernetes broke: {error}") from None
        finally:
            self._response.close()
            self._response.release_conn()

    def interrupt(self) -> None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # it has ended by itself
            self._response.shutdown()


class Api:
    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._loaded_at = 0.0
        self._clock_offset = 0.0

    @property
    def namespace(self) -> str:
        return self._connected().namespace

    @property
    def context(self) -> str:
        return self._connected().context

    def now(self) -> float:
        """Return the cluster's time, to about a second, for comparing with its timestamps."""
        return time.time() + self._clock_offset

    def get(self, path: str, **query: Any) -> Json | None:
        return self._if_present("GET", path, query)

    def items(self, path: str, **query: Any) -> Iterator[Json]:
        for page in self.pages(path, **query):
            yield from page["items"]

    def pages(self, path: str, **query: Any) -> Iterator[Json]:
        query["limit"] = _PAGE
        while True:
            page = self._call("GET", path, query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def create(self, path: str, body: Json) -> Json:
        """Create an object strictly, or a misspelt field would be dropped without a word."""
        return self._call("POST", path, {"fieldValidation": "Strict"}, body)

    def patch(self, path: str, body: Json) -> Json | None:
        return self._if_present("PATCH", path, {}, body)

    def delete(self, path: str, propagation: str = "Background", **query: Any) -> None:
        """Delete one object or, with `labelSelector`, all that match."""
        self._if_present("DELETE", path, {"propagationPolicy": propagation, **query})

    def stream(self, path: str, silence: float, **query: Any) -> Stream:
        """Open a stream. Reading it raises `TryLater` after `silence` seconds without a byte."""
        return Stream(self._request("GET", path, query, None, silence, preload=False))

    def _if_present(
        self, method: str, path: str, query: Json, body: Json | None = None
    ) -> Json | None:
        try:
            return self._call(method, path, query, body)
        except ApiRefusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def _call(self, method: str, path: str, query: Json, body: Json | None = None) -> Json:
        query = {**query, "timeout": f"{CALL_SECONDS}s"}
        response = self._request(method, path, query, body, CALL_SECONDS + 2, preload=True)
        with contextlib.suppress(ValueError):
            if isinstance(answer := json.loads(response.data), dict):
                return answer
        raise TryLater(f"the answer to {method} {path} is not from a Kubernetes API server")

    def _request(
        self, method: str, path: str, query: Json, body: Json | None, silence: float, preload: bool
    ) -> urllib3.BaseHTTPResponse:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "User-Agent": "sweepd"}

        def is_starting(connection: Connection) -> bool:
            url = f"{connection.host}/readyz"
            options: Json = {"headers": connection.credentials(), "timeout": 10, "retries": False}
            return connection.pool.request("GET", url, **options).status >= 500

        def send(connection: Connection) -> urllib3.BaseHTTPResponse:
            return connection.pool.request(
                method,
                f"{connection.host}{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers=headers | connection.credentials(),
                timeout=urllib3.Timeout(connect=10, read=silence),
                retries=False,
                preload_content=preload,
            )

        connection = self._connected()
        try:
            response = send(connection)
            if _is_unknown_caller(response):
                response.drain_conn()
                connection = self._connected(stale=connection)
                response = send(connection)
            # A server that has just started knows no roles yet, and forbids everything.
            if response.status == 403 and b" cannot " in response.data:
                if is_starting(connection):
                    raise TryLater("the Kubernetes API server is starting")
                response = send(connection)
            if response.status >= 300:
                raise _failure(response)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            # A renewed certificate or a new address looks just like an outage.
            if time.monotonic() - self._loaded_at > _RELOAD_SECONDS:
                self._connected(stale=connection)
            raise TryLater(f"cannot reach Kubernetes at {connection.host}: {error}") from None
        if date := response.headers.get("Date"):
            with contextlib.suppress(ValueError):
                self._clock_offset = parsedate_to_datetime(date).timestamp() - time.time()
        return response

    def _connected(self, stale: Connection | None = None) -> Connection:
        with self._lock:
            if self._connection is None or self._connection is stale:
                self._loaded_at = time.monotonic()
                try:
                    self._connection = self._connect()
                except Refused as refusal:
                    if stale is None:
                        raise
                    # It has worked before, so the file is probably just being rewritten.
                    raise TryLater(str(refusal)) from None
            return self._connection


def _is_unknown_caller(response: urllib3.BaseHTTPResponse) -> bool:
    # When a credential plugin fails, the client only logs that, and goes on with no token.
    return response.status == 401 or (
        response.status == 403 and b"system:anonymous" in response.data
    )


def _failure(response: urllib3.BaseHTTPResponse) -> Exception:
    status = response.status
    try:
        message = json.loads(response.data)["message"]
    except (ValueError, KeyError, TypeError):
        message = f"HTTP {status} {response.data[:200].decode(errors='replace')}".strip()
    if _is_unknown_caller(response):
        return TryLater(
            "Kubernetes does not accept the credentials; renew them in the kubeconfig, or see the "
            "daemon's log for why its `exec` plugin gave none"
        )
    if status in (408, 410, 429) or (status >= 500 and "too large" not in message):
        return TryLater(f"Kubernetes cannot answer now: {message}")
    return ApiRefusal(status, message + _fix_for(message))


def _fix_for(message: str) -> str:
    # The server forbids a namespace that does not exist in the words that it forbids any other.
    if not (denied := _DENIED.search(message)):
        return ""
    home, asked = denied.groups()
    if home and home != asked:
        return f"; the account is of namespace {home!r}, so check the executor's `namespace`"
    return f"; check that namespace {asked!r} exists, and has the roles of contrib/kubernetes"


def read_secrets(api: Api, namespace: str, keys: Iterable[SecretKey]) -> list[bytes]:
    """Read Secrets, only to mask their values where the launcher is not there to do it."""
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
