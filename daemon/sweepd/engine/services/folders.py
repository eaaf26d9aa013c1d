"""Removing folders that users' commands have filled."""

import os
import subprocess
from pathlib import Path


def remove_tree(path: Path) -> None:
    """As far as it can. `shutil.rmtree` fails on a deep tree, and on a read-only folder."""
    if os.path.lexists(path):
        remove = ["rm", "-rf", "--", str(path)]
        if subprocess.run(remove, capture_output=True, check=False).returncode:
            subprocess.run(["chmod", "-R", "u+rwx", "--", path], capture_output=True, check=False)
            subprocess.run(remove, capture_output=True, check=False)
