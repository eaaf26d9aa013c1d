"""The google-benchmark harness, on Debian's library and on the newest."""

import os
import shutil
from pathlib import Path

import pytest

from sweepd.plugin import Absent, Edited, Failed, Side, Suite
from sweepd.testing import HarnessContract
from sweepd_plugins.harnesses.google_benchmark import HARNESS, cmake, sources
from sweepd_plugins.harnesses.google_benchmark.adapter import Adapter
from tests.plugins.harnesses.native_suites import build, figures, running
from tests.support.needs import need_program, unavailable

SUITE = Suite("google-benchmark", ["."], ["-DCMAKE_CXX_FLAGS_RELEASE=-O0"])

CMAKE = """cmake_minimum_required(VERSION 3.16)
project(lib CXX)
option(LIB_BUILD_BENCHMARKS "" OFF)
add_library(lib SHARED lib.cc)
add_executable(unrelated broken.cc)
if(LIB_BUILD_BENCHMARKS)
  find_package(benchmark REQUIRED)
  add_executable(speed bench/speed.cc)
  target_link_libraries(speed lib benchmark::benchmark)
endif()
"""

BENCHMARKS = r"""#include <benchmark/benchmark.h>
#include <unistd.h>
#include <cstdio>
#include "size.h"
int Work(int n);

namespace {
void Helper(benchmark::State& state) {
  for (auto _ : state) {}
  state.counters["work"] = Work(Size());
}
BENCHMARK(Helper);

template <class T> void Plain(benchmark::State& state) {
  for (auto _ : state) benchmark::DoNotOptimize(Work(1));
  state.counters["argument"] = state.range(0);
}
BENCHMARK_TEMPLATE(Plain, char*)->Arg(1)->Arg(10);
BENCHMARK_TEMPLATE(Plain, int)->Arg(2)->Threads(2)->UseRealTime();
BENCHMARK_TEMPLATE(Plain, long)->Arg(3)->Iterations(7)->Repetitions(2);
BENCHMARK_TEMPLATE(Plain, bool)->Arg(4)->Repetitions(2)->ReportAggregatesOnly();
}

struct Slow : benchmark::Fixture {
  void SetUp(const benchmark::State&) override { usleep(100000); }
};
BENCHMARK_F(Slow, Setup)(benchmark::State& state) { for (auto _ : state) {} }

void Sleep(benchmark::State& state) { for (auto _ : state) usleep(2000); }
BENCHMARK(Sleep);

void Manual(benchmark::State& state) { for (auto _ : state) state.SetIterationTime(0.25); }
BENCHMARK(Manual)->UseManualTime()->Unit(benchmark::kMillisecond);

void Error(benchmark::State& state) { state.SkipWithError("no luck"); }
BENCHMARK(Error);

void Crash(benchmark::State&) { _exit(3); }
BENCHMARK(Crash);

int main(int argc, char** argv) {
  puts("Welcome");
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
"""

BASE = {
    "CMakeLists.txt": CMAKE,
    "lib.cc": "int Work(int n) { return n; }\n",
    "broken.cc": "not C++",
    "bench/speed.cc": BENCHMARKS,
    "bench/size.h": "inline int Size() { return 10; }\n",
}


@pytest.fixture(scope="module", params=["debian", "newest"])
def side(request, tmp_path_factory):
    need_program("cmake")
    prefix = "/usr" if request.param == "debian" else os.environ.get("SWEEPD_NEWEST_BENCHMARK", "")
    if not prefix or not Path(prefix, "include/benchmark").exists():
        unavailable(f"The {request.param} Google Benchmark is not installed")
    root = tmp_path_factory.mktemp("cmake")
    env = {"CMAKE_PREFIX_PATH": prefix, "SWEEPD_CACHE": str(root / "cache")}
    return build(HARNESS, SUITE, root, BASE, env)


@pytest.fixture
def alone(side):
    with running(Adapter(side(), SUITE)) as adapter:
        yield adapter


def base_of(side, head, size):
    """Return the base's adapter, beside a head with another library and another `Size`."""
    changed = {"lib.cc": "int Work(int n) { return 2 * n; }", "bench/size.h": size}
    for name, text in (BASE | changed).items():
        (head / name).parent.mkdir(exist_ok=True)
        (head / name).write_text(text)
    return running(Adapter(side(head=lambda: Side(head, head, {}, head)), SUITE))


def test_the_suite_is_found_and_listed(alone):
    assert HARNESS.find(alone.side.folder) == ["."]
    assert [each.name.removeprefix("speed:") for each in alone.list()] == [
        *("Helper", "Plain<char*>/1", "Plain<char*>/10", "Plain<int>/2/real_time/threads:2"),
        *("Plain<long>/3/iterations:7/repeats:2", "Plain<bool>/4/repeats:2", "Slow/Setup"),
        *("Sleep", "Manual/manual_time", "Error", "Crash"),
    ]


def test_each_variant_runs_alone(alone):
    names = [each.name for each in alone.list() if "Plain" in each.name]
    assert [figures(alone, name)["argument"] for name in names] == [1, 10, 2 + 2, 3, 4]


def test_the_count_is_obeyed_where_the_library_can(alone, request):
    alone.open("speed:Plain<long>/3/iterations:7/repeats:2")
    assert alone.run(100).iterations == 14
    alone.open("speed:Manual/manual_time")
    assert (alone.run(1).iterations, alone.run(1).seconds) == (1, pytest.approx(0.25))
    done = alone.run(100).iterations
    assert done == 100 if "newest" in request.node.name else 100 <= done <= 150


def test_waiting_counts_and_setup_does_not(alone):
    alone.open("speed:Sleep")
    done = alone.run(1)
    assert done.seconds >= 0.002 and not done.waited_seconds
    alone.open("speed:Slow/Setup")
    assert min(alone.run(1).seconds for _ in range(2)) < 0.05


@pytest.mark.parametrize(
    ("name", "error", "reason"),
    [("Error", Failed, "no luck"), ("Crash", Failed, "status 3"), ("None", Absent, "None")],
)
def test_a_benchmark_without_a_result_says_why(alone, name, error, reason):
    with pytest.raises(error, match=reason):
        figures(alone, f"speed:{name}")


@pytest.mark.parametrize("side", ["debian"], indirect=True)
def test_the_base_runs_the_heads_benchmark_on_its_own_library(side, tmp_path):
    with base_of(side, tmp_path, "inline int Size() { return 4; }") as base:
        assert figures(base, "speed:Helper")["work"] == 4


@pytest.mark.parametrize("side", ["debian"], indirect=True)
def test_an_edit_that_does_not_build_on_the_base_costs_only_its_benchmark(side, tmp_path):
    with base_of(side, tmp_path, "inline int Size() { return OnlyInTheHead(); }") as base:
        with pytest.raises(Edited):
            base.open("speed:Helper")
        assert figures(base, "speed:Plain<char*>/1")


def test_programs_of_another_build_are_found_and_load_their_own_library(side, tmp_path):
    built = side()
    shutil.copytree(built.folder / sources.BUILD_FOLDER, tmp_path / "out")
    with running(Adapter(Side(tmp_path, built.built, built.env, tmp_path), SUITE)) as adapter:
        assert figures(adapter, "speed:Helper")["work"] == 10
        assert str(tmp_path) in adapter.side.run(["ldd", "out/speed"]).stdout


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("usleep(100000)", "usleep(1)", ["Slow/Setup"]),
        ("Work(1)", "Work(2)", ["Plain<int>/2"]),
        ("BENCHMARK(Sleep);", "// why\nBENCHMARK( Sleep );", []),
        ("BENCHMARK(Sleep);", "BENCHMARK(Sleep); void New(int) {} BENCHMARK(New);", []),
        ("Welcome", "Hello", ["Slow/Setup", "Plain<int>/2", "Sleep"]),
    ],
)
def test_an_edit_touches_the_benchmarks_that_reach_it(tmp_path, old, new, edited):
    codes = []
    for text in (BENCHMARKS, BENCHMARKS.replace(old, new)):
        (tmp_path / "speed.cc").write_text(text)
        codes.append(sources.OwnCode(tmp_path))
    names = ["Slow/Setup", "Plain<int>/2", "Sleep"]
    assert [name for name in names if codes[0].digest(name) != codes[1].digest(name)] == edited


def test_only_options_that_turn_benchmarks_on_are_set(tmp_path):
    wanted = ["BUILD_BENCHMARK", "X_BENCH", "X_ENABLE_BENCHMARKING"]
    others = ["X_USE_SYSTEM_BENCHMARK", "DISABLE_BENCHMARKS", "BENCHMARK_ENABLE_LTO", "X_TESTS"]
    (tmp_path / "CMakeLists.txt").write_text("".join(f"option({n} OFF)\n" for n in wanted + others))
    assert cmake.benchmark_options(tmp_path) == wanted


CONTRACT = """#include <benchmark/benchmark.h>
#include <unistd.h>
void Sleep();
void Sleeps(benchmark::State& state) { for (auto _ : state) Sleep(); }
void Quick(benchmark::State& state) {
  usleep(50000);
  for (auto _ : state) benchmark::DoNotOptimize(&state);
}
void Fails(benchmark::State& state) { state.SkipWithError("no luck"); }
void Hangs(benchmark::State& state) { pause(); }
BENCHMARK(Sleeps); BENCHMARK(Quick); BENCHMARK(Fails); BENCHMARK(Hangs);
BENCHMARK_MAIN();
"""


class TestContract(HarnessContract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        need_program("cmake")
        return HARNESS

    @pytest.fixture(scope="class")
    @classmethod
    def write_project(cls):
        def write(folder, milliseconds):
            sleep = f"#include <unistd.h>\nvoid Sleep() {{ usleep({milliseconds}000); }}\n"
            (folder / "bench").mkdir()
            (folder / "bench/speed.cc").write_text(CONTRACT)
            (folder / "lib.cc").write_text(sleep)
            (folder / "broken.cc").touch()
            (folder / "CMakeLists.txt").write_text(CMAKE)

        return write
