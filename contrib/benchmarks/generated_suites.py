"""Projects with a benchmark suite of any size, one for each built-in harness.

Benchmark N calls the project's `work`, whose loop is as long as entry N of its table of sizes.
So a change to one entry slows one benchmark by a known share.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DEBIAN_CRATES = Path("/usr/share/cargo/registry")


@dataclass(frozen=True)
class Project:
    files: Callable[[list[int]], dict[str, str]]
    """Returns the text of each file, given the sizes."""
    build: str
    """A shell command that does beforehand whatever a plain run would compile."""
    plain_run: str
    """A shell command that runs the suite once, with the harness's defaults."""
    largest: int
    """The size at which an iteration takes a few milliseconds."""

    def sizes(self, count: int) -> list[int]:
        """Return sizes that are spread evenly over four powers of ten."""
        return [round(self.largest / 10 ** (4 * (n * 0.618 % 1))) // 10 * 10 for n in range(count)]


def name(number: int) -> str:
    return f"case{number:04}"


def each(template: str, sizes: list[int]) -> str:
    return "".join(template.format(name=name(n), number=n) for n in range(len(sizes)))


def listed(sizes: list[int]) -> str:
    return ", ".join(map(str, sizes))


def python_package(sizes):
    return {
        "pyproject.toml": '[project]\nname = "generated"\nversion = "1"\n'
        '[tool.setuptools]\npackages = ["generated"]\n',
        "generated/__init__.py": f"""\
from itertools import repeat

SIZES = [{listed(sizes)}]


def work(number):
    for word in repeat("some words", SIZES[number]):
        word.split()
""",
    }


def pytest_files(sizes):
    tests = each("\ndef test_{name}(benchmark):\n    benchmark(work, {number})\n", sizes)
    return python_package(sizes) | {
        "benchmarks/test_work.py": f"from generated import work\n{tests}"
    }


def asv_files(sizes):
    config = {
        "version": 1,
        "project": "generated",
        "repo": ".",
        "branches": ["main"],
        "environment_type": "virtualenv",
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
    }
    functions = each("\ndef time_{name}():\n    work({number})\n", sizes)
    return python_package(sizes) | {
        "asv.conf.json": json.dumps(config),
        "benchmarks/__init__.py": "",
        "benchmarks/suite.py": f"from generated import work\n{functions}",
    }


def go_files(sizes):
    benchmark = """
func Benchmark_{name}(b *testing.B) {{
	for i := 0; i < b.N; i++ {{
		Work({number})
	}}
}}
"""
    return {
        "go.mod": "module generated\n\ngo 1.19\n",
        "work_test.go": f'package generated\n\nimport "testing"\n{each(benchmark, sizes)}',
        # Every third benchmark allocates, so that the garbage collector has a part.
        "work.go": f"""\
package generated

var sizes = []int{{{listed(sizes)}}}
var State uint64
var Kept []byte

func Work(number int) {{
	state := State
	for i := 0; i < sizes[number]; i++ {{
		state = state*6364136223846793005 + state>>33 + 1
		if number%3 == 2 && i%10 == 0 {{
			Kept = make([]byte, 16)
		}}
	}}
	State = state
}}
""",
    }


def google_benchmark_files(sizes):
    benchmark = """
static void {name}(benchmark::State& state) {{
  for (auto _ : state) benchmark::DoNotOptimize(work({number}));
}}
BENCHMARK({name});
"""
    return {
        "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.16)
project(generated CXX)
find_package(benchmark REQUIRED)
add_executable(suite suite.cc work.cc)
target_link_libraries(suite benchmark::benchmark_main)
""",
        "suite.cc": "#include <benchmark/benchmark.h>\nunsigned long work(int);\n"
        + each(benchmark, sizes),
        "work.cc": f"""\
static int sizes[] = {{{listed(sizes)}}};
static unsigned long state;
unsigned long work(int number) {{
  for (int i = 0; i < sizes[number]; i++) state = state * 6364136223846793005 + (state >> 33) + 1;
  return state;
}}
""",
    }


def criterion_files(sizes):
    calls = each(
        '    c.bench_function("{name}", |b| b.iter(|| work(black_box({number}))));\n', sizes
    )
    debian = f"""\
source.crates-io.replace-with = "debian"
source.debian.directory = "{DEBIAN_CRATES}"
"""
    return {
        ".cargo/config.toml": debian if any(DEBIAN_CRATES.glob("criterion-0*")) else "",
        "Cargo.toml": """\
package = { name = "generated", version = "0.1.0", edition = "2021" }
dev-dependencies.criterion = "0.3"

[[bench]]
name = "suite"
harness = false
""",
        "benches/suite.rs": f"""\
use criterion::{{black_box, criterion_group, criterion_main, Criterion}};
use generated::work;

fn suite(c: &mut Criterion) {{
{calls}}}
criterion_group!(benches, suite);
criterion_main!(benches);
""",
        "src/lib.rs": f"""\
static SIZES: &[u64] = &[{listed(sizes)}];

#[inline(never)]
pub fn work(number: usize) -> u64 {{
    (0..SIZES[number]).fold(1, |x: u64, _| x.wrapping_mul(6364136223846793005) ^ x >> 33)
}}
""",
    }


PROJECTS = {
    "pytest": Project(pytest_files, ":", f"{sys.executable} -m pytest -q benchmarks", 100_000),
    "asv": Project(
        asv_files,
        f"test -e ~/.asv-machine.json || {sys.executable} -m asv machine --yes",
        f"ASV_PYTHONPATH=$PWD {sys.executable} -m asv run --python=same",
        100_000,
    ),
    "go": Project(go_files, "go test -run - .", "go test -run - -bench .", 2_000_000),
    "google-benchmark": Project(
        google_benchmark_files,
        "cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build",
        "build/suite",
        2_000_000,
    ),
    "criterion": Project(
        criterion_files,
        "cargo bench --bench suite --no-run",
        "cargo bench --bench suite",
        2_000_000,
    ),
}
