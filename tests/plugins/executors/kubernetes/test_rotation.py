"""The node rotates a log at 10 MiB, looking every ten seconds, and serves only the newest file."""

import yaml

from sweepd.testing.executor_driver import log_of
from tests.support.daemon import wait_for
from tests.support.kube.rig import finish_all, sh

LINES = 12_000
CHATTER = f"yes $(printf %0999d 0) | head -n {LINES}"


def test_a_followed_log_is_whole_and_one_that_was_not_is_marked(kube, rig):
    script = f"echo first; sleep 2; {CHATTER}; sleep 13; echo last"
    container = {"name": "main", "image": kube.image, "command": ["sh", "-c", script]}
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    (rig.folder / "job.yaml").write_text(
        yaml.safe_dump({"apiVersion": "batch/v1", "kind": "Job", "spec": spec})
    )
    followed = [rig.start([sh(script)]), rig.start([{}], kubernetes={"manifest": "job.yaml"})]
    neglected = rig.start([sh(script)])
    for [result] in finish_all(*followed):
        assert (result.outcome, result.log_incomplete) == ("succeeded", False)
        assert log_of(result) == b"first\n" + (b"0" * 999 + b"\n") * LINES + b"last\n"

    wait_for(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in kube.list("pods")))
    [result] = neglected.finish()
    assert (result.outcome, result.log_incomplete) == ("succeeded", True)
    assert log_of(result).endswith(b"last\n") and b"sweepd" in log_of(result)
