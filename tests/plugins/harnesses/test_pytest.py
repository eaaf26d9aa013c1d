"""The pytest harness, on the real pytest-benchmark and pytest-codspeed."""

import subprocess
import sysconfig
import venv

import pytest

from sweepd.testing import HarnessContract
from sweepd_plugins.harnesses.pytest import register_harnesses
from sweepd_plugins.harnesses.python.building import ready_root
from tests.support.python_projects import built, measure_all, statuses, write_files

(HARNESS,) = register_harnesses()


@pytest.fixture(scope="module", autouse=True)
def only_the_plugins_under_test():
    """Other plugins of this environment take seconds to import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("PYTEST_PLUGINS", "pytest_benchmark.plugin,pytest_codspeed.plugin")
        yield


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
            def test_sleeps(benchmark): benchmark(work.sleep)
            def test_quick(benchmark): time.sleep(0.05); benchmark(int)
            def test_fails(benchmark): benchmark(lambda: 1 / 0)
            def test_hangs(benchmark): benchmark(time.sleep, 1000)
            def test_ordinary(): pass
        """
        return lambda folder, milliseconds: write_files(
            folder,
            {
                "src/work.py": f"import time\ndef sleep(): time.sleep({milliseconds / 1000})",
                "tests/test_speed.py": benchmarks,
            },
        )


STYLES = {
    "pytest.ini": """
        [pytest]
        testpaths = tests
        filterwarnings = error
        addopts = -p xdist.plugin -p pytest_cov.plugin -n 2 --cov=. --strict-markers
            --benchmark-skip --benchmark-disable -m "not slow" --ignore=perf
        markers = slow
    """,
    "tests/test_ordinary.py": "raise RuntimeError('this file is not needed')",
    "perf/conftest.py": """
        import pytest
        @pytest.fixture
        def timed(benchmark): return benchmark
    """,
    "perf/indirect.py": """
        import pytest
        @pytest.mark.slow
        def test_indirect(timed): timed(int)
    """,
    "perf/speed.py": """
        import gc, os, sys, time, unittest, coverage, pytest
        pytestmark = pytest.mark.slow
        made = []

        @pytest.fixture(scope="module")
        def once(): made.append(1)

        @pytest.mark.parametrize("n", [1, "a b"])
        def test_fixture(benchmark, once, n):
            benchmark.group, benchmark.extra_info["n"] = "group", n
            assert benchmark(lambda x, target: (x, target), n, target=2) == (n, 2)
            assert benchmark.stats.stats.mean > 0 and benchmark.stats["min"] > 0
            assert made == [1] and not benchmark.disabled

        def test_undisturbed(codspeed_benchmark):
            assert codspeed_benchmark(gc.isenabled)
            assert not coverage.Coverage.current() and "PYTEST_XDIST_WORKER" not in os.environ

        def test_setup(benchmark):
            def setup(): time.sleep(0.02); return ([1],), {}
            left = []
            assert benchmark.pedantic(list.pop, setup=setup, teardown=left.append, rounds=2) == 1
            assert left == [[], []]

        def test_used_up(benchmark):
            stack = [1, 2, 3]
            benchmark.pedantic(stack.pop, rounds=3)
            assert not stack

        @pytest.mark.benchmark
        def test_marked(tmp_path): time.sleep(0.002)

        class TestCase(unittest.TestCase):
            @pytest.mark.codspeed_benchmark
            def test_method(self): time.sleep(0.002)

        def test_memory(benchmark): benchmark(lambda: len(bytes(5_000_000)))
        def test_wrong(benchmark): assert benchmark(int) == 1, "a wrong result"
        def test_skips(benchmark): pytest.skip("no GPU")
        def test_crashes(benchmark): benchmark(os._exit, 3)
    """,
}


@pytest.fixture(scope="module")
def styles(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPD_METRICS", "time,peak_memory")
        patch.setenv("PYTEST_XDIST_WORKER", "gw0")
        results = measure_all(built(HARNESS, tmp_path_factory.mktemp("styles"), STYLES))
    return {name.partition("::")[2]: result for name, (result,) in results.items()}


@pytest.mark.parametrize(
    "name", ["fixture[1]", "fixture[a b]", "undisturbed", "setup", "used_up", "indirect"]
)
def test_a_benchmark_passes_its_own_assertions(styles, name):
    assert styles[f"test_{name}"]["status"] == "ok", styles[f"test_{name}"]
    assert styles[f"test_{name}"]["values"]["time"] < 0.01


def test_a_marker_times_the_whole_test(styles):
    assert styles["test_marked"]["values"]["time"] > 0.001
    assert styles["TestCase::test_method"]["values"]["time"] > 0.001


def test_peak_memory_is_that_of_one_call(styles):
    assert styles["test_memory"]["values"]["peak_memory"] == pytest.approx(5e6, rel=0.01)


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("test_wrong", "failed", "a wrong result"),
        ("test_skips", "skipped", "no GPU"),
        ("test_crashes", "failed", "exited with 3"),
    ],
)
def test_a_benchmark_without_a_result_says_why(styles, name, status, reason):
    assert styles[name]["status"] == status
    assert reason in styles[name]["reason"]


def test_the_base_runs_the_benchmarks_of_the_head_where_it_can(tmp_path):
    old = """
        import time, pkg
        SIZE = 1
        def test_same(benchmark): benchmark(pkg.old)
        def test_sized(benchmark): benchmark(range, SIZE)
    """
    new = old.replace("SIZE = 1", "SIZE = 2; from pkg import new")
    waits = "import time, pkg\ndef test_waits(benchmark): benchmark(time.sleep, {} * pkg.UNIT)"
    base = {
        "pkg/__init__.py": "UNIT = 0.001\ndef old(): pass",
        "pkg/tests/__init__.py": "",
        "pkg/tests/test_api.py": old,
        "pkg/tests/test_waits.py": waits.format(0),
        "pkg/tests/test_gone.py": "def test_gone(benchmark): benchmark(int)",
    }
    changes = {
        "pkg/__init__.py": "UNIT = 0.02\ndef old(): pass\ndef new(): pass",
        "pkg/tests/test_api.py": new + "    def test_new(benchmark): benchmark(new)",
        "pkg/tests/test_waits.py": waits.format(2),
        "pkg/tests/test_gone.py": None,
        "pkg/tests/test_typo.py": "import nowhere\ndef test_typo(benchmark): pass",
    }
    results = measure_all(built(HARNESS, tmp_path, base, changes))
    results = {name.rpartition("::")[2]: pair for name, pair in results.items()}
    assert {name: statuses(pair) for name, pair in results.items()} == {
        "test_same": ["ok", "ok"],
        "test_sized": ["edited", "ok"],
        "test_new": ["absent", "ok"],
        "test_waits": ["ok", "ok"],
        "test_gone": ["ok", "absent"],
        "pkg/tests/test_typo.py": ["absent", "failed"],
    }
    before, after = (result["values"]["time"] for result in results["test_waits"])
    assert 0.001 < before < 0.03 < after


def test_code_among_the_benchmarks_is_not_lent_to_the_base(tmp_path):
    base = {
        "bench/sort.py": "def sort(): pass",
        "bench/test_sort.py": "import sort\ndef test_sort(benchmark): benchmark(sort.sort)",
    }
    project = built(HARNESS, tmp_path, base, {"bench/sort.py": "def sort(): sorted(range(99))"})
    (pair,) = measure_all(project).values()
    assert statuses(pair) == ["edited", "ok"]


def compiled_project(number):
    return {
        "setup.py": f"""
            import pathlib, setuptools
            pathlib.Path("code/pkg/_version.py").write_text("NUMBER = {number}")
            setuptools.setup(
                name="pkg", packages=["pkg"], package_dir={{"": "code"}},
                ext_modules=[setuptools.Extension("pkg._fast", ["fast.c"])],
            )
        """,
        "fast.c": f"""
            #include <Python.h>
            static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "_fast", "{number}", -1}};
            PyMODINIT_FUNC PyInit__fast(void) {{ return PyModule_Create(&definition); }}
        """,
        "code/pkg/__init__.py": "from pkg import _fast, _version",
        "tests/test_own.py": """
            import pkg, pytest
            def test_own(benchmark): pytest.skip(f"{pkg._fast.__doc__} {pkg._version.NUMBER}")
        """,
    }


def environment(folder, *lines):
    """Return the Python of a new environment, which has this one's packages and more lines."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "more.pth").write_text("\n".join([sysconfig.get_path("purelib"), *lines]))
    return folder / "bin" / "python"


def test_each_build_has_its_own_extension_despite_an_editable_install(tmp_path):
    write_files(tmp_path / "tree", {"code/pkg/__init__.py": "raise SystemExit('working tree')"})
    python = environment(tmp_path / "env", str(tmp_path / "tree" / "code"))
    files = set((tmp_path / "env").rglob("*"))
    project = built(HARNESS, tmp_path, compiled_project(1), compiled_project(2), python)
    (pair,) = project.measure(["tests/test_own.py::test_own"])
    assert [result["reason"] for result in pair] == ["1 1", "2 2"]
    assert set((tmp_path / "env").rglob("*")) == files


def test_a_module_from_outside_the_build_fails_with_its_path(tmp_path):
    tree = tmp_path / "tree"
    files = {"pkg/__init__.py": "", "libs/extra/src/extra.py": ""}
    write_files(tree, files)
    subprocess.run(["git", "init", "-q", tree], check=True)
    files["tests/test_a.py"] = f"""
        import sys, extra
        def test_sibling(benchmark): assert "tree" not in benchmark(lambda: extra.__file__)
        def test_foreign(benchmark):
            sys.path.insert(0, {str(tree)!r})
            benchmark(__import__, "pkg")
    """
    python = environment(tmp_path / "env", str(tree / "libs/extra/src"))
    (sibling,), (foreign,) = measure_all(built(HARNESS, tmp_path, files, python=python)).values()
    assert (sibling["status"], foreign["status"]) == ("ok", "failed")
    assert f"pkg was imported from {tree}" in foreign["reason"]


def test_a_python_without_pytest_is_named(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    files = {"test_a.py": "def test_a(benchmark): pass"}
    project = built(HARNESS, tmp_path, files, python=tmp_path / "env/bin/python")
    ((result,),) = project.measure(["test_a.py::test_a"], ["base"])
    assert "env/bin/python has no pytest" in result["reason"]


def test_it_finds_benchmarks_and_not_what_resembles_them(tmp_path):
    benchmark = "def test_a(\n    data,  # the input\n    benchmark: Fixture,\n) -> None: pass"
    write_files(
        tmp_path,
        {
            "speed/cases.py": benchmark,
            "speed/deep/test_b.py": benchmark,
            "tools/report.py": "def show(benchmark): pass",
            "tests/test_c.py": "# Not a benchmark.\ndef test_c(benchmark_file): pass",
            "env/pyvenv.cfg": "",
            "env/test_d.py": benchmark,
        },
    )
    assert HARNESS.find(tmp_path) == ["speed"]


@pytest.mark.parametrize(
    ("more_settings", "code", "is_ready"),
    [
        ("", "", True),
        ('[tool.hatch.build.hooks.vcs]\nversion-file = "v.py"', "", False),
        ("", "from importlib.metadata import version", False),
    ],
)
def test_a_plain_project_is_not_installed(tmp_path, more_settings, code, is_ready):
    settings = '[build-system]\nbuild-backend = "hatchling.build"\n[project]\nname = "My-Pkg"\n'
    files = {"pyproject.toml": settings + more_settings, "src/my_pkg/__init__.py": code}
    write_files(tmp_path, files)
    assert ready_root(tmp_path) == (tmp_path / "src" if is_ready else None)
