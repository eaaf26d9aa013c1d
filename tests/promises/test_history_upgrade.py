"""A release is stopped while it bisects a change in a history. Today's code takes over."""

import sys

from tests.promises.versions import AnyVersion
from tests.support.commits import SWEEP, Commits
from tests.support.daemon import wait_for
from tests.support.webhook import Receiver

CONFIG = "reporters.hook = {{ type = 'webhook', url = '{}', events = ['worse', 'better'] }}"
# Every run but the first waits for the gate.
HOLD = "[ $SWEEPD_RUN = 1 ] || {{ touch {0}/held; until [ -e {0}/gate ]; do sleep 0.1; done; }}; "


def test_a_bisect_under_way_carries_on_and_its_change_is_announced_once(release, tmp_path):
    commits = Commits(tmp_path).add(*[100] * 8, *[200] * 8)
    sweep = SWEEP.replace("script = '", f"script = '{HOLD.format(tmp_path)}")
    rows = "".join(f"{each},cost,{100 if at < 8 else 200}\n" for at, each in enumerate(commits))
    with Receiver() as hook, AnyVersion(tmp_path, CONFIG.format(hook.url)) as daemon:
        try:
            daemon.python = release.python
            daemon.start().run(f"{sweep}[history]\nbisect = true", "nightly", build=commits[0])
            daemon.post("/sweeps/nightly/import", {"text": f"build,metric,value\n{rows}"})
            wait_for((tmp_path / "held").exists, "the bisect")
            daemon.stop()
            daemon.python = sys.executable
            daemon.start()
            assert daemon.get("/sweeps/nightly/changes")[0]["culprit"] is None
            assert not hook.messages
        finally:
            (tmp_path / "gate").touch()
        [event] = wait_for(lambda: hook.messages)
        expected = {"build": commits[8], "culprit": commits[8], "confirmed": True, "run": 2}
        assert event["change"].items() >= expected.items()
        assert daemon.get("/sweeps/nightly/changes") == [event["change"]]
        assert [run["kind"] for run in daemon.get("/runs")] == ["bisect", "grid"]
        assert len(hook.messages) == 1
