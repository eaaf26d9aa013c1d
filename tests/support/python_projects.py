"""Small Python projects, on which the tests of the pytest and asv harnesses run the real driver."""

import sys
import textwrap

from sweepd.plugin import Suite
from sweepd.testing import BuiltSuite


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def built(harness, parent, base, changes=None, python=sys.executable):
    """Build `base`, and a head with `changes` if there are any. A change to None is a removal."""
    trees = {"base": base} if changes is None else {"base": base, "head": base | changes}
    for name, files in trees.items():
        write_files(parent / name, {path: text for path, text in files.items() if text is not None})
    folders = {name: parent / name for name in trees}
    paths = harness.find(folders.get("head", folders["base"]))
    project = BuiltSuite(harness, Suite(harness.name, paths, python=str(python)), folders)
    project.build()
    return project


def measure_all(project):
    """Return each build's result for every benchmark that any build lists."""
    names = list({name: None for build in project.folders for name in project.names(build)})
    return dict(zip(names, project.measure(names, list(project.folders)), strict=True))


def statuses(results):
    return [result["status"] for result in results]
