"""The criterion harness, on Debian's crates. Times are planted, so load is harmless."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from sweepd.plugin import Absent, Edited, Failed, Side, Suite
from sweepd.testing import HarnessContract
from sweepd_plugins.harnesses.criterion import HARNESS
from sweepd_plugins.harnesses.criterion.adapter import Adapter
from sweepd_plugins.harnesses.criterion.edits import only_adds
from tests.support.commits import Commits
from tests.support.daemon import Daemon
from tests.support.needs import need_program, unavailable

REGISTRY = Path("/usr/share/cargo/registry")
# Criterion and its sixty dependencies are compiled once on a machine.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "sweepd-tools/criterion")
SUITE = Suite("criterion")

CONFIG = f"""
source.crates-io.replace-with = "debian"
source.debian.directory = "{REGISTRY}"
net.offline = true
profile.bench.opt-level = 0
"""
MANIFEST = """
[package]
name = "{name}"
version = "0.1.0"
edition = "2021"
[features]
extra = []
[dev-dependencies]
criterion = "0.3"
[[bench]]
name = "speed"
harness = false
"""
SPEED = """
use criterion::{criterion_group, criterion_main, BatchSize, BenchmarkId, Criterion};
use std::time::Duration;
mod sizes;

fn planted(c: &mut Criterion) {
    let mut group = c.benchmark_group("planted");
    group.measurement_time(Duration::from_secs(600));
    for size in sizes::SIZES {
        group.bench_with_input(BenchmarkId::new("cost", size), &size, |b, size| {
            b.iter_custom(|n| Duration::from_micros(n * size * shapes::cost()))
        });
    }
}

fn others(c: &mut Criterion) {
    let pause = || std::thread::sleep(Duration::from_millis(100));
    c.bench_function("batched (a+b)", |b| b.iter_batched(pause, |_| 1, BatchSize::SmallInput));
    c.bench_function("panics", |b| b.iter(|| assert!(shapes::cost() == 0, "planted panic")));
    c.bench_function("program", |b| b.iter_custom(|n| {
        let status = std::process::Command::new(env!("CARGO_BIN_EXE_shapes")).status().unwrap();
        Duration::from_micros(n * status.code().unwrap() as u64)
    }));
}

criterion_group!(benches, planted, others);
criterion_main!(benches);
"""
CONTRACT = """
use std::{thread::sleep, time::Duration};
fn main() {
    let mut c = criterion::Criterion::default().configure_from_args();
    c.bench_function("sleeps", |b| b.iter(|| sleep(Duration::from_millis(shapes::cost()))));
    c.bench_function("quick", |b| { sleep(Duration::from_millis(50)); b.iter(|| 1) });
    c.bench_function("fails", |b| b.iter(|| std::process::abort()));
    c.bench_function("hangs", |b| b.iter(|| sleep(Duration::from_secs(600))));
}
"""
SPINS = """
fn spin(mut turns: u64) { while turns > 0 { turns -= 1 } }
fn main() {
    let mut c = criterion::Criterion::default().configure_from_args();
    c.bench_function("short", |b| { spin(1_000_000); b.iter(|| spin(1000)) });
    c.bench_function("long", |b| { spin(1_000_000); b.iter(|| spin(3000)) });
}
"""
READS_ITS_FOLDER = """
fn main() {
    criterion::Criterion::default().configure_from_args().bench_function("reads", |b| {
        b.iter(|| std::fs::read("benches/data.txt").unwrap())
    });
}
"""


def write_workspace(folder, cost, changes):
    files = {
        ".cargo/config.toml": CONFIG,
        "Cargo.toml": MANIFEST.format(name="shapes") + '[workspace]\nmembers = ["crates/io"]',
        "src/lib.rs": f"pub fn cost() -> u64 {{ {cost} }}\npub fn new_in_{cost}() {{}}",
        "src/main.rs": "fn main() { std::process::exit(shapes::cost() as i32) }",
        "benches/speed.rs": SPEED,
        "benches/sizes/mod.rs": "pub const SIZES: [u64; 2] = [1, 10];",
        "crates/io/Cargo.toml": MANIFEST.format(name="io") + 'required-features = ["extra"]',
        "crates/io/src/lib.rs": "",
        "crates/io/benches/speed.rs": READS_ITS_FOLDER,
        "crates/io/benches/data.txt": "data",
    }
    write_files(folder, files | changes)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (1000, 1000))  # so that Cargo sees no reason to compile again


@pytest.fixture(scope="module")
def harness():
    need_program("cargo")
    if not any(REGISTRY.glob("criterion-0*")):
        unavailable("librust-criterion-dev is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPD_CACHE", str(CACHE))
        yield HARNESS


@pytest.fixture(scope="module")
def write_project():
    def write_project(folder, milliseconds):
        library = f"pub fn cost() -> u64 {{ {milliseconds} }}"
        files = {".cargo/config.toml": CONFIG, "Cargo.toml": MANIFEST.format(name="shapes")}
        write_files(folder, files | {"src/lib.rs": library, "benches/speed.rs": CONTRACT})

    return write_project


class TestContract(HarnessContract):
    pass


@pytest.fixture(scope="module")
def build(harness, tmp_path_factory):
    def build(cost, changes=None, paths=()):
        top = tmp_path_factory.mktemp("criterion")
        write_workspace(top / "checkout", cost, changes or {})
        env = os.environ | {"SWEEPD_BUILT": str(top / "built")}
        script = harness.build(Suite("criterion", paths))
        subprocess.run(["sh", "-euc", script], cwd=top / "checkout", env=env, check=True)
        return top

    return build


@pytest.fixture(scope="module")
def base(build):
    return build(2)


@pytest.fixture
def adapter_of(tmp_path_factory):
    made = []

    def adapter_of(top, head=None):
        scratch = tmp_path_factory.mktemp("scratch")
        side = Side(top / "checkout", top / "built", os.environ, scratch)
        side.benchmarks_from = head and adapter_of(head).side
        made.append(Adapter(side, SUITE))
        return made[-1]

    yield adapter_of
    for adapter in made:
        adapter.stop()


def microseconds(adapter, name):
    adapter.open(name)
    done = adapter.run(7)
    assert done.iterations == 7
    return round(done.seconds / 7 * 1e6)


def test_finds_the_packages_that_have_criterion_benchmarks(tmp_path):
    plain = '[package]\nname = "plain"\ndescription = "criterion"\n[[bench]]\nharness = false'
    write_workspace(tmp_path, 1, {"crates/plain/Cargo.toml": plain})
    assert HARNESS.find(tmp_path) == [".", "crates/io"]
    assert HARNESS.find(tmp_path / "src") == []


def test_lists_groups_inputs_and_every_package(base, adapter_of):
    assert [each.name for each in adapter_of(base).list()] == [
        "crates/io/speed::reads",
        "speed::planted/cost/1",
        "speed::planted/cost/10",
        "speed::batched (a+b)",
        "speed::panics",
        "speed::program",
    ]


def test_runs_benchmarks_in_any_order_in_their_package(base, adapter_of):
    adapter = adapter_of(base)
    assert microseconds(adapter, "speed::planted/cost/10") == 20
    assert microseconds(adapter, "speed::planted/cost/1") == 2
    assert microseconds(adapter, "crates/io/speed::reads") > 0
    for name in ("speed::planted/cost", "other::reads"):
        with pytest.raises(Absent):
            adapter.open(name)


def test_a_custom_time_is_not_taken_for_waiting(base, adapter_of):
    adapter = adapter_of(base)
    adapter.open("speed::planted/cost/10")
    done = adapter.run(10**9)
    assert (done.cpu_seconds, done.waited_seconds) == (pytest.approx(done.seconds), 0)


def test_a_batch_leaves_out_its_setup(base, adapter_of):
    adapter = adapter_of(base)
    adapter.open("speed::batched (a+b)")
    assert adapter.run(1).seconds < 0.1


def test_a_panic_fails_with_its_message_in_the_log(base, adapter_of):
    adapter = adapter_of(base)
    adapter.open("speed::panics")
    with pytest.raises(Failed, match="status 101"):
        adapter.run(1)
    assert "planted panic" in adapter.side.log.read_text()


def test_builds_that_share_a_cache_run_their_own_code(base, build, adapter_of):
    added = 'fn added(c: &mut Criterion) { c.bench_function("new", |b| b.iter(shapes::new_in_3)); }'
    source = SPEED.replace("planted, others", "planted, added, others") + added
    head = build(3, {"benches/speed.rs": source}, ["."])
    old, new = adapter_of(base, head), adapter_of(head)
    assert [microseconds(each, "speed::planted/cost/10") for each in (old, new)] == [20, 30]
    assert [microseconds(each, "speed::program") for each in (old, new)] == [2, 3]
    new.open("speed::new")
    with pytest.raises(Absent):
        old.open("speed::new")


def test_the_base_is_built_with_an_edited_benchmark(base, build, adapter_of):
    changes = {
        "benches/speed.rs": SPEED.replace("n * size", "n * 100 * size"),
        "benches/sizes/mod.rs": "pub const SIZES: [u64; 1] = [10];",
    }
    adapter = adapter_of(base, head=build(3, changes, ["benches/speed.rs"]))
    assert microseconds(adapter, "speed::planted/cost/10") == 2000
    assert microseconds(adapter, "speed::planted/cost/1") == 2, "only the head lacks it"


def test_an_edit_that_the_base_cannot_compile_is_named(base, build, adapter_of):
    source = SPEED.replace("|_| 1", "|_| shapes::new_in_3()")
    adapter = adapter_of(base, head=build(3, {"benches/speed.rs": source}, ["."]))
    with pytest.raises(Edited):
        adapter.open("speed::batched (a+b)")


def test_instructions_are_counted_for_one_iteration_without_setup(harness, tmp_path):
    need_program("valgrind")
    with Daemon(tmp_path / "daemon").start() as daemon:
        project = Commits(daemon.folder)
        files = {".cargo/config.toml": CONFIG, "Cargo.toml": MANIFEST.format(name="shapes")}
        write_files(project.path, files | {"src/lib.rs": "", "benches/speed.rs": SPINS})
        project.git("add", ".")
        project.add(1)
        build = f"SWEEPD_CACHE={shlex.quote(str(CACHE))}; {harness.build(SUITE)}"
        sweep = f"""
            source.git = "repo"
            suite.harness = "criterion"
            steps.build = {json.dumps(build)}
            objective = "instructions"
        """
        items = daemon.items(daemon.run(sweep, build="main")["id"])
    counts = [m["value"] for item in items for m in item["metrics"] if m["name"] == "instructions"]
    assert sorted(counts) == [pytest.approx(n * min(counts), rel=0.01) for n in (1, 3)]
    assert 1000 < min(counts) < 100_000


def test_a_path_without_benchmarks_is_refused(build, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        build(2, paths=["sped"])
    assert "suite.paths: sped has no criterion benchmark" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "is_harmless"),
    [
        ("fn planted", "// Don't {\nfn  planted", True),
        ("fn others", "fn added<'a>(c: &'a str) { '}'; r#\"}\"#; }\nfn others", True),
        ("BatchSize, ", "BatchSize, Throughput, ", True),
        ("n * size", "n * size * 2", False),
        ('"cost"', '"cost "', False),
        ("std::time::", "mine::", False),
        ("fn others", "#[inline(never)] fn others", False),
        ("fn others", "#[global_allocator] static A: Mine = Mine;\nfn others", False),
    ],
)
def test_tells_additions_from_edits(old, new, is_harmless):
    assert only_adds(SPEED, SPEED.replace(old, new)) == is_harmless


@pytest.mark.parametrize(
    ("dependency", "found"),
    [
        ('dev-dependencies.criterion = "0.5"', ["."]),
        ('dev-dependencies = { rand = "0.8", criterion = "0.5" }', ["."]),
        ("[dev-dependencies]\ncriterion.workspace = true", ["."]),
        ('[dev-dependencies]\n"criterion" = "0.5"', ["."]),
        ("[target.'cfg(unix)'.dev-dependencies.criterion]\nversion = '0.5'", ["."]),
        ('[dev-dependencies]\ntimer = { package = "criterion", version = "0.5" }', ["."]),
        ('[dev-dependencies]\n# criterion = "0.5"\ndivan = "0.1"', []),
    ],
)
def test_the_dependency_is_found_however_the_manifest_spells_it(tmp_path, dependency, found):
    manifest = f'{dependency}\n[[bench]]\nname = "speed"\nharness = false\n'
    (tmp_path / "Cargo.toml").write_text(manifest)
    assert HARNESS.find(tmp_path) == found
