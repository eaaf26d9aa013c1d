"""Skipping for a missing service, which CI must never do."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason} (under CI=true a missing service is a failure)")
    pytest.skip(reason)


def need_program(name):
    """The program's path. `.ci/run` puts those it installs on PATH."""
    return shutil.which(name) or unavailable(f"{name} is not installed")
