"""Carries out the driver's request: lists a suite's benchmarks, or measures groups of items."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweepd.plugin._driver import estimate
from sweepd.plugin._driver.adapter import Failed, HarnessAdapter, Reading, Side, Slice, Suite
from sweepd.plugin._driver.cores import Cores
from sweepd.plugin._driver.instrumented import instrument
from sweepd.plugin._driver.pairing import Pairing, Traits
from sweepd.plugin._driver.runner import STOP_GRACE, Runner

Json = dict[str, Any]
Group = list[Json]
"""The items of a pair with the head last, or one item alone."""

_ITEM_VARIABLES = {"benchmark", "SWEEPD_INDEX", "SWEEPD_REPETITION", "SWEEPD_ATTEMPT"}


def main(adapter_type: type[HarnessAdapter], request: Json, scratch: Path) -> int:
    # The harness's processes have sessions of their own, so a signal to the job misses them.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    job = Job(adapter_type, request, scratch)
    try:
        return job.list_benchmarks() if request["mode"] == "list" else job.measure()
    finally:
        job.end_runners(politely=False)


class Job:
    def __init__(self, adapter_type: type[HarnessAdapter], request: Json, scratch: Path) -> None:
        self._adapter_type, self._request, self._scratch = adapter_type, request, scratch
        self._suite = Suite(**request["suite"])
        self._out = Path(os.environ["SWEEPD_OUT"]).absolute()
        self._runners: list[Runner] = []
        self._traits: dict[object, Traits] = defaultdict(Traits)
        self._failures: dict[object, Json] = {}
        """Results that later pairs repeat, so that a job waits only once for a hang."""

    def list_benchmarks(self) -> int:
        names: dict[str, None] = {}
        for build in self._request["builds"]:
            runner = self._add_runner({"build": build}, hash_seed=0)
            listed = runner.list_benchmarks()
            if runner.problem:
                print(runner.log, end="", file=sys.stderr)
                print(f"The benchmarks could not be listed: {runner.problem}", file=sys.stderr)
                return 1
            names.update(dict.fromkeys(listed))
            self.end_runners()
        text = "".join(f"{name}\n" for name in names)
        (self._out / "benchmarks").write_text(text, encoding="utf-8")
        return 0

    def measure(self) -> int:
        cores = Cores()
        for number, groups in self._passes():
            while groups:
                groups = self._measure_pass(number, groups, cores)
        return 0

    def _passes(self) -> list[tuple[int, dict[str, Group]]]:
        """Sort the groups into passes. Each has fresh processes, and runs a benchmark only once."""
        seen: Counter[object] = Counter()
        passes: dict[tuple[int, object], dict[str, Group]] = defaultdict(dict)
        for items in self._request["groups"]:
            group = sorted(items, key=lambda item: (self._is_head(item), _side_key(item)))
            sides = tuple((_side_key(item), self._head_of(item)) for item in group)
            name = group[0]["benchmark"]
            passes[seen[sides, name], sides][name] = group
            seen[sides, name] += 1
        return [(number, groups) for (number, _), groups in passes.items()]

    def _measure_pass(
        self, number: int, groups: dict[str, Group], cores: Cores
    ) -> dict[str, Group]:
        """Measure the groups, and return those that must be tried again in another way."""
        first = next(iter(groups.values()))
        # A side alone has the same seeds in every run, so that its figures can be compared.
        seed = random.randrange(1, 2**32) if len(first) > 1 else first[0].get("repetition", number)
        runners = [self._add_runner(item, seed) for item in first]
        for place, (runner, item) in enumerate(zip(runners, first)):
            if not self._is_head(item):
                head = self._head_of(item)
                is_here = head == first[-1]["build"]
                runner.side.benchmarks_from = (
                    runners[-1].side if is_here else self._side_of(item | {"build": head}, seed)
                )
            runner.names = [
                name for name, group in groups.items() if _key(group[place]) not in self._failures
            ]
        orders = {runner: runner.start() for runner in _shuffled(runners) if runner.names}
        wanted = [name for name in orders.get(runners[-1]) or () if name in groups]
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*wanted, *groups]))}
        for runner in runners:
            runner.names.sort(key=ranks.__getitem__)
        again = {
            name: groups[name]
            for name in ranks
            if not self._measure_group(dict(zip(runners, groups[name])), name, cores)
        }
        self.end_runners()
        return again

    def _measure_group(self, items: dict[Runner, Json], name: str, cores: Cores) -> bool:
        """Record a result for each item, or return false if they must be tried again."""
        traits = self._traits[tuple(map(_key, items.values()))]
        results = {r: self._failures.get(_key(item)) for r, item in items.items()}
        runners = [runner for runner in items if not results[runner]]
        for runner in _shuffled(runners):
            runner.open(name)
        pairing = Pairing(runners, cores, traits, next(iter(items.values())).get("repetition", 0))
        slices = pairing.measure()
        closings = {runner: runner.close() for runner in runners}
        if pairing.has_overlapped and any(runner.problem for runner in runners):
            # The sides may have fought over a port or a file, which is no fault of either.
            traits.can_overlap = False
            return False
        for runner in runners:
            results[runner] = result = _result(runner, slices.get(runner, []), closings[runner])
            if isinstance(runner.problem, Failed):
                self._failures[_key(items[runner])] = result
        placed = {r: (results[r] or {}) | {"position": i["position"]} for r, i in items.items()}
        if tool := self._request.get("tool"):
            instrument(tool, name, placed, self._out)
        self._record(list(placed.values()))
        return True

    def _record(self, results: Sequence[Json]) -> None:
        with (self._out / "results").open("a") as file:
            file.write("".join(json.dumps(result) + "\n" for result in results))

    def _head_of(self, item: Json) -> str:
        """Return the build whose benchmarks the item is to run."""
        return str(item.get("head") or self._request.get("head") or item["build"])

    def _is_head(self, item: Json) -> bool:
        return bool(self._head_of(item) == item["build"])

    def _side_of(self, item: Json, hash_seed: int) -> Side:
        places = self._request["builds"][item["build"]]
        folder, built = (Path(os.path.abspath(places[key])) for key in ("folder", "built"))
        shared = self._scratch / f"build-{list(self._request['builds']).index(item['build'])}"
        for each in (shared, self._scratch / "pass"):
            each.mkdir(exist_ok=True)
        env = {"PYTHONHASHSEED": str(hash_seed), **os.environ, **dict(_side_key(item)[1])}
        env |= {"SWEEPD_BUILT": str(built), "PWD": str(folder)}
        scratch = Path(tempfile.mkdtemp(dir=self._scratch / "pass"))
        return Side(folder, built, env, scratch, shared=shared)

    def _add_runner(self, item: Json, hash_seed: int) -> Runner:
        side = self._side_of(item, hash_seed)
        runner = Runner(self._adapter_type, self._suite, side, self._request.get("timeout"))
        self._runners.append(runner)
        return runner

    def end_runners(self, *, politely: bool = True) -> None:
        if politely:
            for runner in self._runners:
                runner.stop()
        for runner in self._runners:
            runner.side.kill(STOP_GRACE if politely else 0)
        self._runners = []
        shutil.rmtree(self._scratch / "pass", ignore_errors=True)


def _side_key(item: Json) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Return the build and the variables, on which items must agree to share a process."""
    env = item.get("env") or {}
    return item["build"], tuple((name, env[name]) for name in sorted(env.keys() - _ITEM_VARIABLES))


def _key(item: Json) -> object:
    return _side_key(item), item["benchmark"]


def _shuffled(runners: Sequence[Runner]) -> list[Runner]:
    return random.sample(runners, len(runners))


def _result(runner: Runner, slices: Sequence[estimate.Observed], closing: Slice) -> Json:
    if problem := runner.problem:
        log = runner.log if isinstance(problem, Failed) else ""
        ending = {"status": problem.status, "reason": str(problem), "log": log}
        return {**ending, "iterations": 0, "metrics": []}
    done = [each.slice for each in slices]
    metrics = estimate.figures_of([*done, closing])
    if done[0].seconds is not None:
        metrics.insert(0, Reading("time", estimate.time_of(slices), "seconds"))
    return {
        "status": "ok",
        "reason": "",
        "log": "",
        "iterations": sum(each.iterations for each in done),
        "metrics": [dataclasses.asdict(each) for each in metrics if math.isfinite(each.value)],
    }
