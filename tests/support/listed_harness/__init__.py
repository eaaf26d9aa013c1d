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
    """Returns the `PYTHONPATH` on which a daemon finds this plugin."""
    about = folder / "listed_harness-1.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: listed-harness\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[sweepd]\nlisted = listed_harness\n")
    (folder / "listed_harness").symlink_to(Path(__file__).parent)
    return str(folder)


def commit_suite(commits, benchmarks):
    (commits.path / "suite").write_text("".join(f"{n}\t{deed}\n" for n, deed in benchmarks.items()))
    commits.git("add", ".")
    commits.git("commit", "--quiet", "--allow-empty", "-m", "Change the benchmarks")
    return commits.git("rev-parse", "HEAD")
