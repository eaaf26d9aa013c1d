"""Harnesses find, build and run a project's own benchmarks."""

import base64
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.base.values import Json
from sweepd.plugin._driver.adapter import Suite

MAX_PIECE_LENGTH = 100_000
"""Linux refuses a single argument of more than 128 KiB."""

# The adapter imports its types from `sweepd.plugin`, as it does where sweepd is installed. Here
# that module holds those types alone.
_BOOTSTRAP = """\
import sys
if sys.version_info < (3, 9):
    sys.exit("A suite needs Python 3.9 or later as python3, but it is " + sys.version.split()[0])
import base64, importlib, json, pathlib, tempfile, zlib
files, module, request = json.loads(zlib.decompress(base64.b64decode(PAYLOAD)))
with tempfile.TemporaryDirectory(prefix="sweepd-") as scratch:
    code = pathlib.Path(scratch, "code").absolute()
    for name, text in files.items():
        (code / name).parent.mkdir(parents=True, exist_ok=True)
        (code / name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(code))
    from sweepd.plugin._driver.main import main
    sys.exit(main(importlib.import_module(module).Adapter, request, code.parent))
"""


@dataclass(frozen=True, kw_only=True)
class Harness:
    name: str
    """What `suite.harness` says."""
    find: Callable[[Path], list[str]]
    """Returns the suite's `paths` in a project's folder, or none if it has no such suite.

    It must be quick, and may only read files: it runs none of the project's code.
    """
    build: Callable[[Suite], str]
    """Returns the default `steps.build`, a shell script that runs in the checkout.

    It leaves what it makes there or in `$SWEEPD_BUILT`, and compilers' caches in `$SWEEPD_CACHE`.
    """
    files: Sequence[Path]
    """The files that travel with the driver, and keep their places in their packages.

    The first defines `Adapter`, a subclass of `HarnessAdapter`. It may import the standard library
    of Python 3.9, the other files, and the adapter's types from `sweepd.plugin`.
    """


def driver_script(harness: Harness, request: Json) -> str:
    """Return a Python program that holds the driver, the harness's adapter and the request."""
    files = {"sweepd/plugin/__init__.py": "from sweepd.plugin._driver.adapter import *\n"}
    for file in (*sorted(Path(__file__).with_name("_driver").glob("*.py")), *harness.files):
        place = _place_in_package(file)
        files[str(place)] = file.read_text(encoding="utf-8")
        for package in place.parents[:-1]:
            files.setdefault(str(package / "__init__.py"), "")
    module = ".".join(_place_in_package(harness.files[0]).with_suffix("").parts)
    payload = base64.b64encode(zlib.compress(json.dumps([files, module, request]).encode()))
    return f'PAYLOAD = "{payload.decode()}"\n{_BOOTSTRAP}'


def driver_argv(harness: Harness, request: Json, python: str = "python3") -> list[str]:
    """Return the arguments that run `driver_script`, out of reach of the project's modules."""
    script = driver_script(harness, request)
    parts = [
        script[start : start + MAX_PIECE_LENGTH]
        for start in range(0, len(script), MAX_PIECE_LENGTH)
    ]
    return [python, "-ISBc", "import sys; exec(''.join(sys.argv[1:]))", *parts]


def _place_in_package(file: Path) -> Path:
    """Return a file's path from the folder that holds its outermost package."""
    top = file.parent
    while (top / "__init__.py").exists():
        top = top.parent
    return file.relative_to(top)
