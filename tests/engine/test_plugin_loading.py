"""Built-in plugins are imported a kind at a time."""

import subprocess
import sys

from sweepd.engine.services.plugins import Plugins
from tests.support.entry_points import declare_plugin

SCRIPT = """
import sys
from sweepd.engine.services.plugins import installed_plugins
installed_plugins().executors.get("local")
print(*(name for name in sys.modules if name.startswith("sweepd_plugins.")))
assert not any(plugin["error"] for plugin in installed_plugins().listing)
"""


def test_asking_for_an_executor_imports_no_other_kind():
    modules = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    packages = {name.split(".")[1] for name in modules}
    assert "executors" in packages and not packages & {"parsers", "harnesses", "forges", "tuners"}


def test_an_entry_point_that_only_looks_built_in_is_reported(tmp_path, monkeypatch):
    declare_plugin(tmp_path, "stale", "sweepd_plugins.gone")
    monkeypatch.syspath_prepend(tmp_path)
    errors = {plugin["name"]: plugin["error"] for plugin in Plugins().listing}
    assert "No module named" in errors["stale"]
