"""A release is stopped during a remote run that has a `[source]`. Today's code ends the run."""

import sys

import pytest

from tests.promises.versions import AnyVersion
from tests.support.commits import Commits
from tests.support.daemon import executor_toml, wait_for
from tests.support.releases import RELEASES
from tests.support.ssh_host import SshHost, config_for

# In that release, each item had a folder of its own, which held only its inputs.
SWEEP = """
executor = "lab"
source.git = "repo"
inputs = ["made"]
parallelism = 1
matrix.n = [1, 2, 3]
steps.build = 'cp cost made; cp cost "$SWEEPD_BUILT"'
script = '''
touch ~/begun; until [ -e ~/gate ]; do sleep 0.1; done
mkdir scratch
echo $(ls) "$(cat "$SWEEPD_BUILT/cost")"
'''
"""


@pytest.mark.parametrize("release", RELEASES[1:2], indirect=True, ids=lambda commit: commit[:7])
def test_its_items_go_on_in_folders_of_their_own(release, tmp_path):
    with SshHost(tmp_path / "one", "one") as host:
        config = executor_toml("lab", "ssh", **config_for(tmp_path, host))
        with AnyVersion(tmp_path / "daemon", config) as daemon:
            daemon.python = release.python
            daemon.start()
            Commits(daemon.folder).add(10)
            run = daemon.submit(SWEEP)
            wait_for((host.home / "begun").exists, "the first item to begin")
            daemon.stop()
            daemon.python = sys.executable
            daemon.start()
            (host.home / "gate").touch()
            record = daemon.wait(run)
            assert record["phase"] == "succeeded", record["reason"]
            assert [daemon.item_log(run, index) for index in range(3)] == [b"made scratch 10\n"] * 3
            wait_for(lambda: not host.leftovers(), "the host to be clean")
