"""The asv harness. The real asv says what the benchmarks' names must be."""

import itertools

import pytest
from asv_runner.discovery import disc_benchmarks

from sweepd.testing import HarnessContract
from sweepd_plugins.harnesses.asv import register_harnesses
from tests.support.python_projects import built, measure_all, statuses, write_files

(HARNESS,) = register_harnesses()
CONFIG = {"asv.conf.json": '{"version": 1}', "benchmarks/__init__.py": ""}


class TestContract(HarnessContract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        return HARNESS

    @pytest.fixture(scope="class")
    @classmethod
    def write_project(cls):
        benchmarks = """
            import time, work
            def time_sleeps(): work.sleep()
            class Cached:
                def setup_cache(self): time.sleep(0.05)
                def time_quick(self): pass
            def time_fails(): 1 / 0
            def time_hangs(): time.sleep(1000)
        """
        return lambda folder, milliseconds: write_files(
            folder,
            {
                **CONFIG,
                "work.py": f"import time\ndef sleep(): time.sleep({milliseconds / 1000})",
                "benchmarks/speed.py": benchmarks,
            },
        )


KINDS = {
    "perf/asv.conf.json": """{
        "project_url": "https://example.org", // "benchmark_dir": "old",
        "benchmark_dir": "cases",
    }""",
    "pkg.py": "import time; time.sleep(0.01)",
    "perf/cases/__init__.py": "",
    "perf/cases/deep/__init__.py": "",
    "perf/cases/deep/kinds.py": """
        import pathlib, time
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark, skip_for_params

        class Grid:
            params = ([1, 2], ["a", object()])
            def setup(self, n, text):
                if n == 2 and text == "a": raise NotImplementedError
            def track_n(self, n, text): return n
            track_n.unit = "rows"

        class Once:
            number = 1
            stack = []
            def setup(self): time.sleep(0.02); self.stack += [1, 2]
            def teardown(self): assert self.stack.pop() == 1
            def time_pop(self): assert self.stack.pop() == 2

        class Cache:
            params = [3, 4]
            def setup_cache(self):
                with open("made", "a") as file: file.write("x")
                return 10
            def track_cached(self, cache, n):
                return cache * n + len(pathlib.Path("made").read_text())

        def peakmem_large(): b"x" * 100_000_000
        def peakmem_small(): pass
        def mem_list(): return [0] * 1000
        def timeraw_import(): return "import pkg", "import sys"
        def time_late_skip(): raise SkipNotImplemented("later")

        @skip_for_params([(1,)])
        def time_some(n): pass
        time_some.params = [1]

        @skip_benchmark
        def time_never(): pass

        def renamed(): pass
        renamed.benchmark_name = "other.time_name"
    """,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return built(HARNESS, tmp_path_factory.mktemp("kinds"), KINDS)


@pytest.fixture(scope="module")
def kinds(project):
    results = measure_all(project)
    return {name.removeprefix("deep.kinds."): result for name, (result,) in results.items()}


def test_the_names_are_those_of_asv(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folders["base"] / "perf")
    expected = {
        each.name + (f"({', '.join(cells)})" if cells else "")
        for each in disc_benchmarks("cases")
        for cells in itertools.product(*each.params)
    }
    assert set(project.names("base")) == expected


def test_tracked_values_get_their_parameters_and_one_cache(kinds):
    assert kinds["Grid.track_n(2, <object object>)"]["values"] == {"track": 2}
    assert kinds["Grid.track_n(1, 'a')"]["metrics"][0]["unit"] == "rows"
    assert [kinds[f"Cache.track_cached({n})"]["values"]["track"] for n in (3, 4)] == [31, 41]


def test_setup_and_teardown_surround_each_call_untimed(kinds):
    assert kinds["Once.time_pop"]["values"]["time"] < 0.01


def test_each_way_of_skipping(kinds):
    skipped = {name for name, result in kinds.items() if result["status"] != "ok"}
    assert skipped == {"Grid.track_n(2, 'a')", "time_late_skip", "time_some(1)"}
    assert {kinds[name]["status"] for name in skipped} == {"skipped"}


def test_one_peak_does_not_hide_the_next(kinds):
    large, small = (kinds[f"peakmem_{size}"]["values"]["peak_rss"] for size in ("large", "small"))
    assert large - small == pytest.approx(1e8, rel=0.1)
    assert kinds["mem_list"]["values"]["size"] == pytest.approx(8000, rel=0.05)


def test_raw_code_gets_a_new_python_each_time(kinds):
    assert kinds["timeraw_import"]["values"]["time"] > 0.009


def test_a_commit_without_benchmarks_runs_those_of_the_head(tmp_path):
    benchmarks = """
        import pkg
        def track_old(): return pkg.OLD
        def track_new(): return pkg.NEW
    """
    changes = {**CONFIG, "pkg.py": "OLD = NEW = 2", "benchmarks/a.py": benchmarks}
    results = measure_all(built(HARNESS, tmp_path, {"pkg.py": "OLD = 1"}, changes))
    assert [result["values"]["track"] for result in results["a.track_old"]] == [1, 2]
    assert statuses(results["a.track_new"]) == ["absent", "ok"]
