"""A small, strict harness, whose benchmarks are the `bench_*` functions of a `toy_bench.py`.

A function may return a dict of figures, and raise `NotImplementedError` to be skipped. Its
attribute `setup` is called once, untimed. If it has the attribute `seconds`, the harness reports
exactly that for each iteration, so that a test's verdict depends on no clock.
"""

from pathlib import Path

from sweepd.plugin import Harness, hookimpl

FILE = "toy_bench.py"
TOY = Harness(
    name="toy",
    find=lambda folder: [FILE] if (folder / FILE).is_file() else [],
    build=lambda suite: ":",
    files=[Path(__file__).with_name(name) for name in ("adapter.py", "worker.py")],
)


@hookimpl
def register_harnesses():
    return [TOY]


def install(folder):
    from tests.support.entry_points import link_plugin  # A daemon cannot import the tests.

    return link_plugin(folder, "toy", Path(__file__).parent)
