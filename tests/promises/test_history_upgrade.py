"""A release is stopped while it checks a change in a history. Today's code takes over."""

import itertools
import sys

import pytest

from tests.promises.versions import AnyVersion
from tests.support.commits import SWEEP, Commits
from tests.support.daemon import wait_for
from tests.support.releases import RELEASES
from tests.support.webhook import Receiver

CONFIG = "reporters.hook = {{ type = 'webhook', url = '{}', events = ['worse', 'better'] }}"
# One run waits for the gate.
HOLD = (
    "[ $SWEEPD_RUN != {1} ] || {{ touch {0}/held; until [ -e {0}/gate ]; do sleep 0.1; done; }}; "
)


# The first release bisected at once, with no comparison before.
STOPS = [(RELEASES[0], "bisect"), *itertools.product(RELEASES[1:], ["compare", "bisect"])]


@pytest.mark.parametrize(("release", "held"), STOPS, indirect=["release"], ids=lambda s: s[:7])
def test_a_check_under_way_carries_on_and_its_change_is_announced_once(release, held, tmp_path):
    kinds = ["grid", "bisect"] if release.commit == RELEASES[0] else ["grid", "compare", "bisect"]
    commits = Commits(tmp_path).add(*[100] * 8, *[200] * 8)
    sweep = SWEEP.replace("script = '", f"script = '{HOLD.format(tmp_path, kinds.index(held) + 1)}")
    rows = "".join(f"{each},cost,{100 if at < 8 else 200}\n" for at, each in enumerate(commits))
    with Receiver() as hook, AnyVersion(tmp_path, CONFIG.format(hook.url)) as daemon:
        try:
            daemon.python = release.python
            daemon.start().run(f"{sweep}[history]\nbisect = true", "nightly", build=commits[0])
            daemon.post("/sweeps/nightly/import", {"text": f"build,metric,value\n{rows}"})
            wait_for((tmp_path / "held").exists, f"the {held}")
            daemon.stop()
            daemon.python = sys.executable
            daemon.start()
            assert daemon.get("/sweeps/nightly/changes")[0]["culprit"] is None
            assert not hook.messages
        finally:
            (tmp_path / "gate").touch()
        [event] = wait_for(lambda: hook.messages)
        expected = {"build": commits[8], "culprit": commits[8], "confirmed": True}
        assert event["change"].items() >= expected.items()
        assert event["change"]["run"] == len(kinds)
        assert daemon.get("/sweeps/nightly/changes") == [event["change"]]
        assert [run["kind"] for run in daemon.get("/runs")] == kinds[::-1]
        assert len(hook.messages) == 1
