"""What the engine counts as it works, for /metrics. No label grows with runs or builds."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics


class Meter:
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
