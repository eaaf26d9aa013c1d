"""Built-in plugins are imported a kind at a time."""

import subprocess
import sys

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
