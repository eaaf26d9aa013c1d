"""A harness whose benchmarks do what a file says, for testing how the engine runs suites."""

from pathlib import Path

from sweepd.plugin import Harness, hookimpl

HARNESS = Harness(
    name="listed",
    find=lambda folder: ["suite"] if (folder / "suite").exists() else [],
    build=lambda suite: 'touch "$SWEEPD_BUILT/made"; echo built >> "$SWEEPD_CACHE/builds"',
    files=[Path(__file__).with_name("adapter.py")],
)


@hookimpl
def register_harnesses():
    return [HARNESS]


def install(folder):
    from tests.support.entry_points import link_plugin  # A daemon cannot import the tests.

    return link_plugin(folder, "listed", Path(__file__).parent)


def commit_suite(commits, benchmarks):
    (commits.path / "suite").write_text("".join(f"{n}\t{deed}\n" for n, deed in benchmarks.items()))
    commits.git("add", ".")
    commits.git("commit", "--quiet", "--allow-empty", "-m", "Change the benchmarks")
    return commits.git("rev-parse", "HEAD")
