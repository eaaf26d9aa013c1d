"""The go harness, on Debian's Go and on the newest. Benchmarks report the work that they did."""

import os

import pytest

from sweepd.plugin import Absent, Edited, Failed, Skipped, Suite
from sweepd.testing import HarnessContract
from sweepd_plugins.harnesses.go import HARNESS, sources
from sweepd_plugins.harnesses.go.adapter import Adapter
from sweepd_plugins.harnesses.go.compiler import split_args
from tests.plugins.harnesses.native_suites import build, figures, running
from tests.support.needs import need_program

SUITE = Suite("go", args=["-tags", "extra"])

TESTS = """package lib

import (
	_ "embed"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

var (
	mains, setups int
	sink          []byte
	//go:embed embedded.txt
	embedded string
)

func TestMain(m *testing.M) { mains++; os.Exit(m.Run()) }

func size() int { return 10 }

func BenchmarkHelper(b *testing.B) { b.ReportMetric(float64(Work(size())), "work") }

func BenchmarkEmbedded(b *testing.B) { b.ReportMetric(float64(Work(len(embedded))), "work") }

func BenchmarkData(b *testing.B) {
	data, _ := os.ReadFile("testdata/input")
	b.ReportMetric(float64(Work(len(data))), "work")
}

func BenchmarkTree(b *testing.B) {
	setups++
	for _, name := range []string{"a b", "same", "same", "old"} {
		b.Run(name, func(b *testing.B) {
			b.ReportMetric(float64(setups), "setups")
			b.ReportMetric(float64(mains), "mains")
		})
	}
}

func crash(*testing.B) { panic("boom") }

func BenchmarkCrash(b *testing.B) { crash(b) }

func BenchmarkFatal(b *testing.B) {
	b.Run("late", func(b *testing.B) {
		if b.N > 1 {
			b.Fatal("out of luck")
		}
	})
	b.Run("early", func(b *testing.B) { b.Error("no luck") })
}

func BenchmarkSkip(b *testing.B) { b.Skip("not today") }

func BenchmarkTimers(b *testing.B) {
	time.Sleep(100 * time.Millisecond)
	b.ResetTimer()
	for i := 0; i < b.N; i++ {
		b.StopTimer()
		sink = make([]byte, 4096)
		b.StartTimer()
		sink = make([]byte, 1024)
	}
}

func BenchmarkParallel(b *testing.B) {
	var done int64
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			atomic.AddInt64(&done, 1)
		}
	})
	b.ReportMetric(float64(done), "done")
}
"""

OTHER = """//go:build extra

package other

import "testing"

func BenchmarkSame(b *testing.B) {} // as it was

func BenchmarkNewCall(b *testing.B) { Old() }
"""

LOOP = """//go:build go1.24

package other

import "testing"

func BenchmarkLoop(b *testing.B) {
	done := 0
	for b.Loop() {
		done++
	}
	b.ReportMetric(float64(done), "done")
}
"""

BASE = {
    "go.mod": "module example.test/lib\ngo 1.19\n",
    "lib.go": "package lib\nfunc Work(n int) int { return n }\n",
    "lib_test.go": TESTS,
    "embedded.txt": "abc",
    "testdata/input": "abcd",
    "other.v2/go.mod": "module example.test/other\ngo 1.19\n",
    "other.v2/other.go": "package other\nfunc Old() {}\n",
    "other.v2/other_test.go": OTHER,
    "other.v2/loop_test.go": LOOP,
    "broken/broken_test.go": "package broken\nfunc BenchmarkBroken(b *testing.B) {}\n",
}
HEAD = BASE | {
    "lib.go": "package lib\nfunc Work(n int) int { return 2 * n }\nfunc New() {}\n",
    "lib_test.go": TESTS.replace("return 10", "return 5").replace('"old"', '"new"')
    + "func BenchmarkAdded(b *testing.B) {}\n",
    "new_test.go": 'package lib\nimport "testing"\nfunc TestNew(t *testing.T) { New() }\n',
    "embedded.txt": "a",
    "testdata/input": "ab",
    "other.v2/other.go": "package other\nfunc New() {}\n",
    "other.v2/other_test.go": OTHER.replace("Old", "New").replace("as it was", "reworded"),
}


@pytest.fixture(scope="module", params=["go", "newest-go"])
def builds(request, tmp_path_factory):
    go = need_program(request.param)
    path = f"{os.path.dirname(os.path.realpath(go))}:{os.environ['PATH']}"
    env = {"PATH": path, "GOPROXY": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
    root = tmp_path_factory.mktemp("go")
    env["SWEEPD_CACHE"] = str(root / "cache")
    return [build(HARNESS, SUITE, root / n, files, env) for n, files in (("a", BASE), ("b", HEAD))]


@pytest.fixture
def alone(builds):
    with running(Adapter(builds[0](), SUITE)) as adapter:
        yield adapter


@pytest.fixture
def base(builds):
    with running(Adapter(builds[0](head=builds[1]), SUITE)) as adapter:
        yield adapter


def test_every_benchmark_is_listed_whatever_its_neighbours_do(alone):
    assert [each.name for each in alone.list() if "Loop" not in each.name] == [
        *("BenchmarkHelper", "BenchmarkEmbedded", "BenchmarkData"),
        *(f"BenchmarkTree/{name}" for name in ("a_b", "same", "same#01", "old")),
        *("BenchmarkCrash", "BenchmarkFatal/late", "BenchmarkFatal/early", "BenchmarkSkip"),
        *("BenchmarkTimers", "BenchmarkParallel", "broken.BenchmarkBroken"),
        *("other.v2.BenchmarkSame", "other.v2.BenchmarkNewCall"),
    ]


def test_shared_setup_runs_once_and_any_order_works(alone):
    for name in ("a_b", "same#01", "same"):
        found = figures(alone, f"BenchmarkTree/{name}")
        assert (found["mains"], found["setups"]) == (1, 1)


def test_only_the_timed_part_counts(alone):
    alone.open("BenchmarkTimers")
    slices = [alone.run(10) for _ in range(3)]
    assert min(each.seconds for each in slices) < 0.05
    assert {each.name: each.value for each in slices[-1].figures}["allocations"] == 1
    assert 1024 <= min(each.figures[1].value for each in slices) < 2048


def test_parallel_and_loop_benchmarks_obey_the_count(alone, request):
    assert figures(alone, "BenchmarkParallel", 1234)["done"] == 1234
    if "newest" in request.node.name:
        assert figures(alone, "other.v2.BenchmarkLoop", 77)["done"] == 77


@pytest.mark.parametrize(
    ("name", "error", "reason"),
    [
        ("BenchmarkCrash", Failed, "status 2"),
        ("BenchmarkFatal/late", Failed, "out of luck"),
        ("BenchmarkFatal/early", Failed, "no luck"),
        ("broken.BenchmarkBroken", Failed, "undefined: testing"),
        ("BenchmarkSkip", Skipped, "not today"),
        ("BenchmarkTree/none", Absent, "none"),
        ("BenchmarkTree", Absent, "only holds"),
        ("nowhere.BenchmarkTree", Absent, "nowhere"),
    ],
)
def test_a_benchmark_without_a_result_says_why(alone, name, error, reason):
    with pytest.raises(error, match=reason):
        figures(alone, name)


def test_a_skip_leaves_the_process_ready_for_the_next_benchmark(alone):
    with pytest.raises(Skipped):
        figures(alone, "BenchmarkSkip")
    alone.close()
    assert figures(alone, "BenchmarkParallel", 5)["done"] == 5


def test_the_base_runs_the_heads_benchmarks_on_its_own_code(base):
    work = [figures(base, f"Benchmark{name}")["work"] for name in ("Helper", "Embedded", "Data")]
    assert work == [5, 1, 2]
    assert figures(base, "BenchmarkTree/old")
    with pytest.raises(Absent):
        base.open("BenchmarkAdded")


def test_an_edit_that_does_not_compile_on_the_base_costs_only_its_benchmark(base):
    with pytest.raises(Edited, match="undefined: New"):
        base.open("other.v2.BenchmarkNewCall")
    assert figures(base, "other.v2.BenchmarkSame")


def test_the_same_source_gives_the_same_program_in_any_folder(builds, tmp_path):
    first = builds[0]()
    again = build(HARNESS, Suite("go", ["."], SUITE.args), tmp_path, BASE, first.env)()
    assert (first.built / "go/0.test").read_bytes() == (again.built / "go/0.test").read_bytes()


def test_a_suite_is_found_only_in_a_module_outside_vendored_code(tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/x_test.go").write_text(OTHER)
    (tmp_path / "go.mod").touch()
    assert HARNESS.find(tmp_path) == []
    (tmp_path / "x_test.go").write_text(OTHER)
    assert HARNESS.find(tmp_path) == ["./..."]


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [
        ("first = iota", "zero = iota\n first", True),
        ("return 1", "return 2", True),
        ("1 +\n 2", "1 +\n 3", True),
        ('"}"', '"{"', True),
        ("unused = 1", "unused = 2", False),
        ("/* why */", "// because\n", False),
    ],
)
def test_a_benchmarks_own_code_is_what_it_reaches(tmp_path, old, new, is_edit):
    source = """package p
        const (
            first = iota
            second
        )
        var (
            unused = 1
            text, sum = "}", 1 +\n 2
        )
        type box[T any] struct{}
        func (b *box[T]) Len() int { return 1 }
        func BenchmarkX(b *testing.B) { /* why */ use(second, sum, box[int]{}) }"""
    codes = []
    for text in (source, source.replace(old, new)):
        (tmp_path / "x_test.go").write_text(text)
        codes.append(sources.Declarations(tmp_path, ".", ["x_test.go"]).own_code("BenchmarkX"))
    assert (codes[0] != codes[1]) == is_edit


def test_flags_go_to_the_build_or_the_program():
    assert split_args(["-short", "--tags", "a", "-race", "-size=3"]) == (
        ["-tags=a", "-race"],
        ["-test.short", "-size=3"],
    )


CONTRACT = """package lib

import ("testing"; "time")

func BenchmarkSleeps(b *testing.B) { for i := 0; i < b.N; i++ { Sleep() } }
func BenchmarkQuick(b *testing.B) {
	time.Sleep(50 * time.Millisecond)
	b.ResetTimer()
	for i := 0; i < b.N; i++ {}
}
func BenchmarkFails(b *testing.B) { b.Fatal("no luck") }
func BenchmarkHangs(b *testing.B) { time.Sleep(time.Hour) }
"""


class TestContract(HarnessContract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        need_program("go")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GOPROXY", "off")
            patch.setenv("GOTOOLCHAIN", "local")
            yield HARNESS

    @pytest.fixture(scope="class")
    @classmethod
    def write_project(cls):
        def write(folder, milliseconds):
            sleep = f"func Sleep() {{ time.Sleep({milliseconds} * time.Millisecond) }}"
            (folder / "go.mod").write_text(BASE["go.mod"])
            (folder / "lib.go").write_text(f'package lib\nimport "time"\n{sleep}\n')
            (folder / "lib_test.go").write_text(CONTRACT)

        return write
