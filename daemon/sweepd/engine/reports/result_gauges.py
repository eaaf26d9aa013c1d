"""A run's results as a bounded number of Prometheus samples."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from sweepd.model.base.values import Json, Params, as_text
from sweepd.plugin import Gauge

MAX_SERIES = 500
"""The limit on the series of one sweep."""

# Prometheus and the Pushgateway give some of these a meaning; the rest are sweepd's own.
_TAKEN = {"job", "instance", "le", "quantile", "sweep", "executor", "metric", "unit"}
HELP = {
    "sweepd_best": "The objective's median for each workload's best candidate, or its front.",
    "sweepd_result": "Each metric's median in the sweep's latest run, in base units.",
    "sweepd_results_truncated": "1 if the sweep has more results than are shown.",
    "sweepd_sweep_last_run_failed": "1 if a run failed, and no later one has made up for it.",
    "sweepd_sweep_last_success_timestamp_seconds": "When the whole sweep last succeeded.",
}


def gauge(name: str, labels: Mapping[str, str], value: float) -> Gauge:
    return Gauge(name, HELP[name], labels, value)


def result_gauges(
    sweep: str, executor: str, overrides: Mapping[str, str], results: Json
) -> list[Gauge]:
    """Make a run's gauges. If not all fit, best candidates come first, then objectives."""
    fixed = {"sweep": sweep, "executor": executor}
    unique: dict[object, Gauge] = {}
    truncated = bool(results["omitted_items"])
    for name, params, summary in _by_importance(results):
        labels = fixed | _labels({**overrides, **params}, summary)
        # One repeated series would spoil a whole push, and the text "1" is the number's twin.
        identity = (name, frozenset(labels.items()))
        if identity in unique or len(unique) == MAX_SERIES:
            truncated = True
        else:
            unique[identity] = gauge(name, labels, summary["median"])
    return [*unique.values(), gauge("sweepd_results_truncated", {"sweep": sweep}, truncated)]


def with_part(old: Sequence[Gauge], new: Sequence[Gauge], sweep: str, results: Json) -> list[Gauge]:
    """Lay the gauges of a part of a sweep over the sweep's own, replacing only what it ran."""
    no_metric = {"name": "", "unit": "", "labels": {}}
    ran = [
        _labels(workload["params"] | candidate["params"], no_metric).items()
        for workload in results["workloads"]
        for candidate in workload["candidates"]
    ]
    kept = [each for each in old if not any(point <= each.labels.items() for point in ran)]
    unique = {
        (each.name, frozenset(each.labels.items())): each
        for each in (*kept, *new)
        if each.name in ("sweepd_best", "sweepd_result")
    }
    truncated = len(unique) > MAX_SERIES or any(
        each.value for each in (*old, *new) if each.name == "sweepd_results_truncated"
    )
    shown = sorted(unique.values(), key=lambda each: each.name != "sweepd_best")[:MAX_SERIES]
    return [*shown, gauge("sweepd_results_truncated", {"sweep": sweep}, truncated)]


def _by_importance(results: Json) -> Iterator[tuple[str, Params, Json]]:
    best, objectives, others = [], [], []
    for workload in results["workloads"]:
        for candidate in workload["candidates"]:
            params = workload["params"] | candidate["params"]
            for summary in candidate["metrics"]:
                if summary["metric"] not in candidate.get("objectives", [candidate["objective"]]):
                    others.append(("sweepd_result", params, summary))
                    continue
                objectives.append(("sweepd_result", params, summary))
                if candidate["params"] and candidate["rank"] == 1:
                    best.append(("sweepd_best", params, summary))
    return itertools.chain(best, objectives, others)


def _labels(params: Params, summary: Json) -> dict[str, str]:
    labels = {"metric": summary["name"], "unit": summary["unit"]}
    for prefix, named in (("param_", params), ("label_", summary["labels"])):
        for name, value in named.items():
            legal = re.sub(r"[^A-Za-z0-9_]", "_", name)
            while legal in _TAKEN or legal in labels or not re.match(r"[A-Za-z]", legal):
                legal = prefix + legal
            labels[legal] = as_text(value).encode(errors="replace").decode()
    # To Prometheus an empty label is no label.
    return {name: value for name, value in labels.items() if value}
