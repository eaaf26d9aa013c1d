"""The built-in profilers, on the real tools."""

import dataclasses
import shlex
import subprocess
import sys

import pytest

from sweepd.plugin import Frame, ParseError
from sweepd.plugin._profiler import ERROR_FILE
from sweepd.testing import ProfilerContract
from sweepd.testing.profiler import _run
from sweepd_plugins.profilers import callgrind, perf, py_spy
from sweepd_plugins.profilers.symbols import native_frame
from tests.support.needs import need_program
from tests.support.profiled import compiled, forbidding, need_perf, path_with_py_spy

PYTHON_PROGRAM = """
import time
def inner():
    while time.process_time() < 0.5:
        for _ in range(10_000): pass
def outer(): inner()
outer()
"""


def own_cost(profile, frame):
    return sum(cost for stack, cost in profile.stacks.items() if stack[-1] == frame)


def with_static_namesakes(folder, rounds, *flags):
    """Build a program in which `a/util.c` and `b/util.c` each have a `work`, the first slower."""
    for name, count in (("a", 4 * rounds), ("b", rounds)):
        (folder / name).mkdir()
        (folder / name / "util.c").write_text(
            f"static void work() {{ for (volatile long i = 0; i < {count}; i++); }}\n"
            f"void {name}() {{ work(); }}\n"
        )
    # Valgrind joins neighbouring code of one line number, even from two files.
    (folder / "main.c").write_text("void a(), b();\nint main() { a(); b(); }")
    need_program("gcc")
    command = ["gcc", *flags, "main.c", "a/util.c", "b/util.c", "-o", "it's (one)"]
    subprocess.run(command, cwd=folder, check=True)
    return [str(folder / command[-1])]


def complaint_where_forbidden(profiler, program, folder):
    script = f'exec {forbidding(folder)} {shlex.join(profiler.wrap([]))} "$@"'
    ended, files = _run(dataclasses.replace(profiler, script=script), program, folder)
    assert ended.returncode
    return files[ERROR_FILE].read_text()


class TestPerf(ProfilerContract):
    @pytest.fixture
    def profiler(self):
        need_perf()
        return perf.PROFILER

    @pytest.fixture
    def program(self, tmp_path):
        return [compiled(tmp_path), "200000000"]

    def test_a_host_that_forbids_it_is_explained(self, profiler, program, tmp_path):
        said = complaint_where_forbidden(profiler, program, tmp_path)
        assert "kernel.perf_event_paranoid at 2 or less" in said and "--profiler callgrind" in said

    def test_a_stripped_binary_gives_one_unnamed_function(self, profiler, tmp_path):
        _, files = _run(profiler, [compiled(tmp_path, "-s"), "200000000"], tmp_path)
        profile = profiler.read(files)
        assert own_cost(profile, Frame("", "program")) > sum(profile.stacks.values()) / 2

    def test_overloads_stay_apart(self, profiler, tmp_path):
        (tmp_path / "over.cpp").write_text(
            "#define SPIN for (volatile long i = 0; i < 50000000; i = i + 1) {}\n"
            "void load(int) { SPIN }\nvoid load(void (*)(int)) { SPIN }\n"
            "int main() { load(1); load(nullptr); }\n"
        )
        need_program("g++")
        subprocess.run(["g++", "over.cpp", "-o", "over"], cwd=tmp_path, check=True)
        profile = profiler.read(_run(profiler, [str(tmp_path / "over")], tmp_path)[1])
        assert own_cost(profile, Frame("load(int)", "over"))
        assert own_cost(profile, Frame("load(void (*)(int))", "over"))

    @pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
    def test_static_namesakes_stay_apart(self, profiler, tmp_path, flag):
        program = with_static_namesakes(tmp_path, 30_000_000, flag)
        profile = profiler.read(_run(profiler, program, tmp_path)[1])
        calls = {(s[-2].name, s[-1].name) for s in profile.stacks if "work" in s[-1].name}
        assert calls == {("a", "work (util.c)"), ("b", "work (util.c 2)")}


class TestCallgrind(ProfilerContract):
    @pytest.fixture
    def profiler(self):
        need_program("valgrind")
        return callgrind.PROFILER

    @pytest.fixture
    def program(self, tmp_path):
        return [compiled(tmp_path, "-g"), "1000000"]

    def test_a_fork_does_not_repeat_its_parents_counts(self, profiler, program, tmp_path):
        plain, forking = (
            own_cost(profiler.read(_run(profiler, argv, tmp_path)[1]), Frame("inner", "program.c"))
            for argv in (program, [*program, "1", "fork"])
        )
        assert plain == forking > 1_000_000

    def test_static_namesakes_stay_apart(self, profiler, tmp_path):
        program = with_static_namesakes(tmp_path, 100_000, "-g")
        profile = profiler.read(_run(profiler, program, tmp_path)[1])
        slow, quick = (own_cost(profile, Frame("work", f"{name}/util.c")) for name in "ab")
        assert slow / quick == pytest.approx(4, rel=0.01)


class TestPySpy(ProfilerContract):
    @pytest.fixture
    def profiler(self, monkeypatch):
        monkeypatch.setenv("PATH", path_with_py_spy())
        need_program("py-spy")
        return py_spy.PROFILER

    @pytest.fixture
    def program(self, tmp_path):
        (tmp_path / "program.py").write_text(PYTHON_PROGRAM)
        return [sys.executable, str(tmp_path / "program.py")]

    def test_a_host_that_forbids_it_is_explained(self, profiler, program, tmp_path):
        assert "ptrace_scope at 1 or less" in complaint_where_forbidden(profiler, program, tmp_path)

    def test_work_that_it_missed_altogether_is_no_profile_of_zeros(self, profiler, tmp_path):
        _, files = _run(profiler, ["sh", "-c", "ulimit -t 1; while :; do :; done"], tmp_path)
        with pytest.raises(ParseError, match="saw none"):
            profiler.read(files)

    def test_namesakes_are_numbered_even_if_one_never_ran(self, profiler, tmp_path):
        (tmp_path / "same.py").write_text(
            "import time\n"
            "def spin(until):\n"
            "    while time.process_time() < until: sum(range(10_000))\n"
            "class A:\n"
            "    def run(self): spin(0.5)\n"
            "unused = lambda: spin(0)\n"
            "second = lambda: A().run()\n"
            "third = lambda: second()\n"
            "third()\n"
        )
        profile = profiler.read(
            _run(profiler, [sys.executable, f"{tmp_path}/same.py"], tmp_path)[1]
        )
        names = [frame.name for frame in max(profile.stacks, key=profile.stacks.get)]
        assert names == ["<module>", "<lambda> (3)", "<lambda> (2)", "A.run", "spin"]

    def test_a_script_outlives_its_first_python(self, profiler, program, tmp_path):
        script = '"$1" -c pass; sleep 0.3; "$@"; echo done'
        ended, files = _run(profiler, ["sh", "-c", script, "sh", *program], tmp_path)
        assert ended.stdout == "done\n"
        assert "inner" in {stack[-1].name for stack in profiler.read(files).stacks}


@pytest.mark.parametrize(
    ("command", "suits"),
    [
        (".venv/bin/python3.12 -m bench", True),
        ("./bench.py --fast", True),
        ("cd tests\npytest -q", True),
        ("./bench python-sources/a.pyc", False),
        ("/opt/python/bin/bench", False),
    ],
)
def test_py_spy_suits_python(command, suits):
    assert py_spy.PROFILER.suits(command) == suits


@pytest.mark.parametrize(
    ("symbol", "path", "frame"),
    [
        ("parse.isra.0.cold", "/builds/1/libjson.so.1.7.18", ("parse", "libjson.so")),
        ("f(int) [clone .constprop.3]", "/a (deleted)", ("f(int)", "a")),
        ("a::b::h0123456789abcdef", "/deps/bench-fedcba9876543210", ("a::b", "bench")),
        ("memcpy@@GLIBC_2.14", "???", ("memcpy", "")),
        ("main.partition", "/tmp/perf-123.map", ("main.partition", "perf.map")),
        ("0x0000000000001170", "/bin/stripped", ("", "stripped")),
    ],
)
def test_names_lose_what_differs_between_like_builds(symbol, path, frame):
    assert native_frame(symbol, path) == frame
