"""Most tests fork a process that has imported everything, which would hide a circle of imports."""

import subprocess
import sys

import pytest

from sweepd.cli.main import _MODULE_OF

A_COMMAND_OF = {module: command for command, module in _MODULE_OF.items()}


@pytest.mark.parametrize("command", A_COMMAND_OF.values())
def test_each_module_of_commands_loads_in_a_new_interpreter(command):
    argv = [sys.executable, "-m", "sweepd", command, "--help"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"Usage: sweepd {command}")
