"""The services that any thread may use. They hold no writing connection and no live run."""

import hashlib
import hmac
import threading
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from sweepd.engine.services.backends import Backend
from sweepd.engine.services.blobs import Blobs
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.extraction import Extractor
from sweepd.engine.services.secrets import configured_secrets
from sweepd.engine.services.settings import ForgeChoice, Settings
from sweepd.engine.services.source import trust_users_of
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.masking import MIN_DISTINCT_BYTES
from sweepd.model.config.places import SOCKET_NAME
from sweepd.plugin import ExecutorContext, Forge, ProgressChannel
from sweepd.store.database import Database


class Meter:
    """The counters and histograms of /metrics, which start from zero with each daemon."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.attempts = Counter(
            "sweepd_attempts", "Attempts that ended.", ["executor", "outcome"], registry=registry
        )
        self.cache_hits = Counter(
            "sweepd_cache_hits", "Items that were not run again.", registry=registry
        )
        self.backend_errors = Counter(
            "sweepd_backend_errors", "Executor calls that failed.", ["executor"], registry=registry
        )
        self.queue_seconds = Histogram(
            "sweepd_queue_seconds",
            "Time from a run's submission to its first batch of items.",
            buckets=(0.1, 1, 10, 60, 600, 3600, 86400),
            registry=registry,
        )
        self.pass_seconds = Histogram(
            "sweepd_pass_seconds",
            "Time that one pass of the engine took.",
            buckets=(0.001, 0.01, 0.1, 1, 10),
            registry=registry,
        )


class Services:
    """The settings, and the executors, storage and forges that are made from them."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        signing_key: bytes,
        wake_batch: Callable[[str, str | None], None],
    ) -> None:
        self.settings, self.clock = settings, clock
        self.state_dir = settings.state_dir
        self.meter = Meter()
        self.extractor = Extractor()
        self.backends: dict[str, Backend] = {}
        trust_users_of(settings.state_dir / SOCKET_NAME)
        self._forges: dict[str, tuple[ForgeChoice, Forge]] = {}
        self._making_forge = threading.Lock()
        self._signing_key, self._wake_batch = signing_key, wake_batch
        self._readers = threading.local()
        self._connect(None)

    def reconfigure(self, new: Settings) -> None:
        old, self.settings = self.settings, new
        self._connect(old)

    def _connect(self, old: Settings | None) -> None:
        """Make storage and executors, keeping those whose settings have not changed."""
        new = self.settings
        same_storage = old is not None and old.storage == new.storage
        storage = (
            self.blobs.storage
            if same_storage
            else new.storage.type.create(new.storage.config, self.state_dir)
        )
        self.blobs: Blobs = Blobs(storage, self.state_dir, new.inline_limit)
        previous, backends = self.backends, {}
        for name, choice in new.executors.items():
            if same_storage and name in previous and previous[name].choice == choice:
                backends[name] = previous[name]
                continue
            context = ExecutorContext(
                name=name,
                scratch=self.state_dir / "work" / name,
                storage=storage,
                wake=lambda batch, name=name: self._wake_batch(name, batch),  # type: ignore[misc]
                progress=self._progress_channel,
                known_secrets=self.known_secrets,
            )
            backends[name] = Backend(choice, context, self.meter.backend_errors.labels(name).inc)
        self.backends = backends
        for name, backend in previous.items():
            if backends.get(name) is not backend:
                backend.keep_watching(False)

    def backend(self, name: str) -> Backend:
        if name not in self.backends:
            raise Refused(f"the config has no executor {name!r}; {suggestion(name, self.backends)}")
        return self.backends[name]

    def forge(self, name: str) -> Forge:
        """Return the forge that all sweeps share, along with its rate limit.

        Making one imports libraries, so do not call this inside a pass.
        """
        if (choice := self.settings.forges.get(name)) is None:
            raise Refused(f"the config has no forge {name!r}; add [forges.{name}]")
        with self._making_forge:
            if name not in self._forges or self._forges[name][0] != choice:
                self._forges[name] = choice, choice.type.create(choice.config)
            return self._forges[name][1]

    def forge_secrets(self) -> list[bytes]:
        forges = map(self.forge, self.settings.forges)
        return [value for forge in forges for value in forge.secret_values() if value]

    def known_secrets(self) -> set[bytes]:
        """Return the secrets to mask in every log, whether or not its sweep was given them."""
        values = set(configured_secrets(self.settings))
        for _, forge in list(self._forges.values()):  # one in use may have been issued tokens
            values.update(forge.secret_values())
        return {value for value in values if len(value) >= MIN_DISTINCT_BYTES}

    def reader(self) -> Database:
        """Return this thread's read-only connection, which sees what has been committed."""
        if not hasattr(self._readers, "db"):
            self._readers.db = Database(self.state_dir, writable=False)
        reader: Database = self._readers.db
        return reader

    def progress_token(self, batch: str, position: int) -> str:
        return hmac.new(
            self._signing_key, f"{batch}/{position}".encode(), hashlib.sha256
        ).hexdigest()

    def _progress_channel(self, batch: str, position: int) -> ProgressChannel | None:
        if not (url := self.settings.config.http.public_url):
            return None
        route = f"{url}/api/v1/progress/{batch}/{position}"
        return ProgressChannel(route, self.progress_token(batch, position))

    def close(self) -> None:
        for backend in self.backends.values():
            backend.keep_watching(False)
        self.extractor.close()
