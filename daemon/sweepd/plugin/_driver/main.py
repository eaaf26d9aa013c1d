"""Carries out the driver's request: lists a suite's benchmarks, or measures groups of items."""

from __future__ import annotations

import json
import os
import random
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sweepd.plugin._driver.adapter import HarnessAdapter, Side, Suite, Unmeasured


def main(adapter_type: type[HarnessAdapter], request: dict[str, Any], scratch: Path) -> int:
    suite, out = Suite(**request["suite"]), Path(os.environ["SWEEPD_OUT"])

    def side_of(build: str, env: dict[str, str]) -> Side:
        places = request["builds"][build]
        folder, built = (Path(places[key]).absolute() for key in ("folder", "built"))
        env = {**os.environ, **env, "SWEEPD_BUILT": str(built)}
        return Side(folder, built, env, Path(tempfile.mkdtemp(dir=scratch)), shared=scratch)

    if request["mode"] == "list":
        names: dict[str, None] = {}
        for build in request["builds"]:
            listed = adapter_type(side_of(build, {}), suite).list()
            names.update(dict.fromkeys(each.name for each in listed))
        (out / "benchmarks").write_text("".join(f"{name}\n" for name in names))
        return 0
    seen: Counter[Any] = Counter()
    passes: dict[Any, list[Any]] = {}
    for group in request["groups"]:
        group.sort(key=lambda item: item["build"])
        key = tuple(item["build"] for item in group)
        seen[key, group[0]["benchmark"]] += 1
        passes.setdefault((key, seen[key, group[0]["benchmark"]]), []).append(group)
    for groups in passes.values():
        sides = [side_of(item["build"], item.get("env", {})) for item in groups[0]]
        heads = [s for s, item in zip(sides, groups[0]) if item["build"] == request.get("head")]
        for side in sides:
            if heads and side is not heads[0]:
                side.benchmarks_from = heads[0]
        adapters = [adapter_type(side, suite) for side in sides]
        for adapter in adapters:
            adapter.start([group[0]["benchmark"] for group in groups])
        for group in groups:
            with (out / "results").open("a") as results:
                for result in _measure(adapters, group):
                    print(json.dumps(result), file=results)
        for adapter in adapters:
            adapter.stop()
            adapter.side.kill()
    return 0


def _measure(adapters: list[HarnessAdapter], group: list[Any]) -> list[Any]:
    results = [
        {"position": item["position"], "status": "ok", "reason": "", "log": "", "iterations": 0}
        | {"metrics": []}
        for item in group
    ]
    for adapter, item, result in random.sample(list(zip(adapters, group, results)), len(group)):
        try:
            adapter.open(item["benchmark"])
            done = adapter.run(1)
            if done.seconds:
                done = adapter.run(max(1, int(0.01 * done.iterations / done.seconds)))
            metrics = [asdict(each) for each in (*done.figures, *(adapter.close() or ()))]
            if done.seconds is not None:
                time = {"name": "time", "value": done.seconds / done.iterations, "unit": "seconds"}
                metrics.insert(0, time | {"better": "lower", "labels": {}})
            result.update(iterations=done.iterations, metrics=metrics)
        except Unmeasured as error:
            result.update(status=error.status, reason=str(error))
    return results
