"""The wheel holds the whole product, and works away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.daemon import Daemon

ROOT = Path(__file__).parents[1]
SOURCE_ROOTS = [ROOT / "daemon", ROOT / "plugins"]

pytestmark = pytest.mark.xdist_group("packaging")


def uv(*arguments):
    options = ["--quiet", "--offline", "--no-cache", "--python", sys.executable]
    subprocess.run([sys.executable, "-m", "uv", *arguments, *options], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that a file missing from either one shows."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--no-build-isolation", "--out-dir", folder)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    sources = {
        str(path.relative_to(root))
        for root in SOURCE_ROOTS
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    packed = {name for name in names if ".dist-info/" not in name}
    assert packed == sources
    assert {name.partition("/")[0] for name in packed} == {"sweepd", "sweepd_plugins"}
    assert {Path(name).suffix for name in packed} >= {".sql", ".sh", ".html", ".css", ".typed"}
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_an_example_runs_from_an_installed_wheel(wheel, tmp_path):
    site = tmp_path / "site"
    uv("pip", "install", wheel, "--no-deps", "--compile-bytecode", "--target", site)
    example = shutil.copytree(ROOT / "contrib/examples/compress", tmp_path / "compress")
    # This tells a daemon of the installed copy from one of the checkout.
    (site / "sweepd/version.py").write_text('VERSION = "0+installed"\n')

    with Daemon(tmp_path, env={"PYTHONPATH": str(site)}) as daemon:
        places = "import sweepd, sweepd_plugins; print(sweepd.__file__, sweepd_plugins.__file__)"
        found = subprocess.check_output([sys.executable, "-c", places], env=daemon.env, text=True)
        assert [Path(path).parents[1] for path in found.split()] == [site, site]

        record = daemon.json("run", example / "compress.toml", "--only", "level=9")
        assert daemon.get("/daemon")["version"] == "0+installed"
        assert record["counts"]["succeeded"] == record["counts"]["total"] > 0
        assert all(workload["best"] for workload in daemon.json("results", "last")["workloads"])
        daemon.cli("report", "last", "report.html")
        assert "compress" in (tmp_path / "report.html").read_text()
