import pytest

from tests.support.daemon import Daemon
from tests.support.entry_points import declare_plugin

CLASH = """
from sweepd_plugins.executors.local import register_executors
"""
MISSPELT = """
from sweepd.plugin import hookimpl
@hookimpl
def register_executor(): ...
"""


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import missing_sdk", "No module named 'missing_sdk'"),
        ("raise SystemExit(3)", "SystemExit"),
        (MISSPELT, "unknown hook"),
        (CLASH, "already has the executor 'local'"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(tmp_path, source, error):
    with Daemon(tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}) as daemon:
        daemon.write("site/bad.py", source)
        declare_plugin(tmp_path / "site", "bad", "bad")
        errors = {plugin["name"]: plugin["error"] for plugin in daemon.json("plugins")}
        assert error in errors.pop("bad")
        assert set(errors.values()) == {None}
        daemon.cli("run", daemon.write("s.toml", "command = ['true']"))
