import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon

EXAMPLES = Path(__file__).parents[2] / "contrib/examples"


@pytest.fixture
def example(tmp_path):
    """Copies an example, without what running it by hand leaves, into a daemon's folder."""
    # This environment's `python3` is the one that has pytest.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with Daemon(tmp_path, env={"PATH": path}) as daemon:

        def copy(name):
            leftovers = (EXAMPLES / name / ".gitignore").read_text().replace("/", "").split()
            ignore = shutil.ignore_patterns(*leftovers)
            shutil.copytree(EXAMPLES / name, tmp_path, ignore=ignore, dirs_exist_ok=True)
            return daemon.start()

        yield copy
