"""Today's code offers all that a release does. The release itself says what that is."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.promises import breaks
from tests.promises.versions import AnyVersion

# Breaks that were made on purpose. Each must have its upgrade step in CHANGELOG.md.
CHANGED_SWEEP_KEYS = {
    "history confirm default: was False, is None",
    "history max_series default: was 5000, is None",
}
# The release exported these from `sweepd.plugin`, but its manual showed none of them.
MADE_PRIVATE = ("check_secret_names", "mask", "render", "spellings")
LEND_PRIVATE_NAMES = f"""
import sweepd.plugin, sweepd.plugin._internal
for name in {MADE_PRIVATE}:
    setattr(sweepd.plugin, name, getattr(sweepd.plugin._internal, name))
"""


def offered_by(python, folder):
    script = Path(__file__).with_name("describe.py")
    offered = json.loads(subprocess.check_output([python, "-P", script]))
    with AnyVersion(folder) as daemon:
        daemon.python = python
        daemon.start()
        return offered | {
            "sweep": json.loads(daemon.cli("schema").stdout),
            "routes": daemon.get("/openapi.json"),
            "plugins": provided(daemon),
        }


def provided(daemon):
    return {
        (kind, name)
        for plugin in daemon.get("/plugins")
        for kind, names in plugin["provides"].items()
        for name in names
    }


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    return offered_by(release.python, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return offered_by(sys.executable, tmp_path_factory.mktemp("new"))


def test_the_release_is_not_the_checkout(release, old, new):
    assert Path(old["home"]) == release.packages / "sweepd" != Path(new["home"])


def test_commands_flags_and_arguments(old, new):
    assert "--fresh" in old["commands"]["sweepd run"]["flags"]
    assert list(breaks.of_each(breaks.of_command, old["commands"], new["commands"])) == []


def test_sweep_keys(old, new):
    assert {"matrix", "kubernetes", "triggers"} <= old["sweep"]["properties"].keys()
    assert set(breaks.of_schema(old["sweep"], new["sweep"])) - CHANGED_SWEEP_KEYS == set()


def test_config_keys(old, new):
    assert {"config", "executors.local", "storage.s3", "reporters.webhook"} <= old["config"].keys()
    assert list(breaks.of_each(breaks.of_schema, old["config"], new["config"])) == []


def test_routes_with_their_query_and_body_keys(old, new):
    assert "/api/v1/runs" in old["routes"]["paths"]
    assert list(breaks.of_routes(old["routes"], new["routes"])) == []


def test_the_plugin_interface_and_the_contract_suites(old, new):
    private = {f"sweepd.plugin.{name}" for name in MADE_PRIVATE}
    promised = {name: each for name, each in old["python"].items() if name not in private}
    assert "submit" in promised["sweepd.plugin.Executor"]["demands"]
    assert list(breaks.of_each(breaks.of_python, promised, new["python"])) == []


def test_built_in_plugins(old, new):
    assert ("executor", "local") in old["plugins"]
    assert old["plugins"] - new["plugins"] == set()


def test_plugins_written_for_the_release_load_and_run(release, old, tmp_path):
    """Its built-ins use every hook. Lent the private names, they stand for anyone's plugin."""
    site = tmp_path / "site"
    for package in (release.packages / "sweepd_plugins", *release.packages.glob("*.dist-info")):
        shutil.copytree(package, site / package.name)
    (site / "sitecustomize.py").write_text(LEND_PRIVATE_NAMES)
    with AnyVersion(tmp_path, env={"PYTHONPATH": str(site)}).start() as daemon:
        assert provided(daemon) == old["plugins"]
        record = daemon.run("script = 'echo \"$n\"'\nmatrix.n = [7]\nsteps.setup = 'true'")
        assert (record["phase"], daemon.item_log(record["id"])) == ("succeeded", b"7\n")
