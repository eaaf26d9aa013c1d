"""What every harness must do."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from sweepd.plugin import Harness, Json, Suite
from sweepd.plugin._harness import driver_argv


@dataclass(frozen=True)
class BuiltSuite:
    """Builds of one project, on which a test runs the real driver without a daemon."""

    harness: Harness
    suite: Suite
    folders: Mapping[str, Path]
    """The checkout of each build by its name. The one named `head` is a pair's head."""

    def build(self) -> None:
        """Run the harness's default build in each checkout."""
        for name, folder in self.folders.items():
            self._built(name).mkdir()
            places = {"SWEEPD_BUILT": str(self._built(name)), "PWD": str(folder)}
            self._run(["sh", "-ec", self.harness.build(self.suite)], folder, places)

    def names(self, build: str) -> list[str]:
        return self._drive({"mode": "list"}, [build], "benchmarks").splitlines()

    def measure(
        self,
        names: Sequence[str],
        builds: Sequence[str] = ("base", "head"),
        timeout: float | None = None,
    ) -> list[list[Json]]:
        """Return the driver's results for each name: one for each build, in their order.

        Each result also has its metrics' values by name, as `values`.
        """
        groups = [
            [
                {"position": row * len(builds) + column, "benchmark": name, "build": build}
                for column, build in enumerate(builds)
            ]
            for row, name in enumerate(names)
        ]
        request = {"mode": "measure", "groups": groups, "timeout": timeout}
        lines = self._drive(request, builds, "results").splitlines()
        results = {result["position"]: result for result in map(json.loads, lines)}
        assert len(lines) == len(results) == len(names) * len(builds), "each item has one result"
        for result in results.values():
            result["values"] = {metric["name"]: metric["value"] for metric in result["metrics"]}
        return [[results[item["position"]] for item in group] for group in groups]

    def _built(self, build: str) -> Path:
        return self.folders[build].with_name(f"{self.folders[build].name}.built")

    def _drive(self, request: Json, builds: Sequence[str], output: str) -> str:
        places = {
            name: {"folder": str(self.folders[name]), "built": str(self._built(name))}
            for name in builds
        }
        head = "head" if "head" in builds else None
        request = request | {"suite": asdict(self.suite), "builds": places, "head": head}
        with tempfile.TemporaryDirectory() as out:
            argv = driver_argv(self.harness, request, sys.executable)
            self._run(argv, self.folders[builds[-1]], {"SWEEPD_OUT": out})
            return Path(out, output).read_text(encoding="utf-8")

    def _run(self, argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> None:
        cache = folder.with_name("cache")
        cache.mkdir(exist_ok=True)
        ended = subprocess.run(
            argv,
            cwd=folder,
            env={"SWEEPD_CACHE": str(cache), **os.environ, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr


class HarnessContract:
    """The tests that every harness must pass. Subclass this as `Test...`, with two fixtures that
    have the scope `class` or wider.

    `harness` gives the `Harness`. `write_project` gives a function of a folder and a number of
    milliseconds, which writes a project there. The number is in the project's own code, and the
    benchmarks' code does not depend on it. There are four benchmarks, with these words in their
    names in either case:

    - `sleeps` calls the project's code, which sleeps for that many milliseconds.
    - `quick` does next to nothing, after a setup that sleeps for 50 ms.
    - `fails` fails or crashes when it is run.
    - `hangs` never ends when it is run.
    """

    @pytest.fixture(scope="class")
    @classmethod
    def project(
        cls,
        harness: Harness,
        write_project: Callable[[Path, int], None],
        tmp_path_factory: pytest.TempPathFactory,
    ) -> BuiltSuite:
        parent = tmp_path_factory.mktemp("suite")
        folders = {"base": parent / "the base", "head": parent / "the head"}
        for folder, milliseconds in zip(folders.values(), (1, 40), strict=True):
            folder.mkdir()
            write_project(folder, milliseconds)
        paths = harness.find(folders["head"])
        assert paths, "the harness did not find the suite"
        project = BuiltSuite(harness, Suite(harness.name, paths, python=sys.executable), folders)
        project.build()
        return project

    @pytest.fixture(scope="class")
    @classmethod
    def names(cls, project: BuiltSuite) -> dict[str, str]:
        listed = project.names("head")
        words = ("sleeps", "quick", "fails", "hangs")
        return {word: name for name in listed for word in words if word in name.lower()}

    @pytest.fixture(scope="class")
    @classmethod
    def pairs(cls, project: BuiltSuite, names: dict[str, str]) -> dict[str, list[Json]]:
        order = ["fails", "sleeps", "unknown", "quick"]
        results = project.measure([names.get(word, f"{names['quick']}Not") for word in order])
        return dict(zip(order, results, strict=True))

    def test_it_finds_no_suite_in_another_project(self, harness: Harness, tmp_path: Path) -> None:
        (tmp_path / "README.md").write_text("There is no benchmark here.\n")
        assert not harness.find(tmp_path)

    def test_both_builds_list_the_same_names(
        self, project: BuiltSuite, names: dict[str, str]
    ) -> None:
        assert len(names) == 4
        assert project.names("base") == list(names.values())

    def test_each_build_runs_its_own_code_and_waiting_counts(
        self, pairs: dict[str, list[Json]]
    ) -> None:
        base, head = pairs["sleeps"]
        assert (base["status"], head["status"]) == ("ok", "ok"), (base, head)
        assert 0.0005 < base["values"]["time"] < 0.03 < head["values"]["time"]

    def test_start_up_and_setup_are_not_timed(self, pairs: dict[str, list[Json]]) -> None:
        for result in pairs["quick"]:
            assert result["status"] == "ok", result
            assert result["iterations"] > 100
            assert result["values"]["time"] < 1e-4

    def test_a_failure_is_explained(self, pairs: dict[str, list[Json]]) -> None:
        for result in pairs["fails"]:
            assert (result["status"], result["metrics"]) == ("failed", [])
            assert result["reason"]

    def test_an_unknown_benchmark_is_absent(self, pairs: dict[str, list[Json]]) -> None:
        assert [result["status"] for result in pairs["unknown"]] == ["absent", "absent"]

    def test_a_hang_costs_only_itself(self, project: BuiltSuite, names: dict[str, str]) -> None:
        results = project.measure([names["hangs"], names["sleeps"]], ["base"], timeout=3)
        assert [result["status"] for (result,) in results] == ["timed_out", "ok"]
