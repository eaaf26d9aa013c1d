"""Most tests fork a process that has imported everything, which would hide a circle of imports."""

import subprocess
import sys

import pytest

from sweepd.cli.main import _MODULES


@pytest.mark.parametrize("command", [names[0] for names in _MODULES.values()])
def test_each_module_of_commands_loads_in_a_new_interpreter(command):
    argv = [sys.executable, "-m", "sweepd", command, "--help"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"Usage: sweepd {command}")
