import base64
import hashlib
import json

import pytest

from sweepd.plugin import ProgressChannel
from sweepd_plugins.executors.swarming import request
from tests.support.launcher import log_of
from tests.support.swarming.driver import outcomes

SECRET = b"pa$s \"w\\ord' \xff\nline two"


def channel(batch_name, position):
    token = hashlib.sha256(f"{batch_name}/{position}".encode()).hexdigest()
    return ProgressChannel(
        f"https://sweepd.example.com/api/v1/progress/{batch_name}/{position}", token
    )


@pytest.fixture
def secret_file(farm, tmp_path):
    file = tmp_path / "secret"
    file.write_bytes(SECRET)
    farm.restart(secrets={"db": {"file": str(file)}}, progress=channel)
    return file


def test_secrets_and_tokens_travel_in_secret_bytes_and_nowhere_else(farm, server, secret_file):
    script = """
        printf %s "$sweep" | md5sum; printf %s "$SWEEPD_PROGRESS_TOKEN" | md5sum
        echo "$SWEEPD_PROGRESS_URL $SWEEPD_PROGRESS_TOKEN $sweep"
    """
    tasks = [{"index": 1}, {"index": 11, "attempt": 2}]
    work = farm.submit(script, tasks, secrets={"sweep": "db"}, items_per_job=2)
    channels = [channel(work.batch.name, position) for position in range(2)]
    for end, own in zip(work.finish(), channels, strict=True):
        sums = [f"{hashlib.md5(value).hexdigest()}  -" for value in (SECRET, own.token.encode())]
        assert log_of(end).decode().splitlines() == [*sums, f"{own.url} *** ***"]

    [task] = server.tasks
    assert json.loads(task.properties.pop("secret_bytes")) == {
        "sweep": "demo",
        "run": 7,
        "attempts": [
            {"item": item, "attempt": attempt, "progress_url": own.url, "progress_token": own.token}
            for item, attempt, own in zip((1, 11), (0, 2), channels, strict=True)
        ],
        "secrets": {"sweep": base64.b64encode(SECRET).decode()},
    }
    program = base64.b64decode("".join(task.properties["command"][6:]))
    public = program + repr((task.request, work.handle)).encode()
    assert b"sw_task" in program
    for hidden in b"line two", base64.b64encode(SECRET), channels[0].token.encode():
        assert hidden not in public


def test_the_largest_job_has_room_for_its_tokens_and_a_key(farm, server, secret_file):
    farm.hold_tasks()
    secret_file.write_bytes(b"k" * 4000)
    size = farm.executor.check(farm.shape()).max_tasks_per_job
    farm.submit(tasks=size, items_per_job=size, secrets={"KEY": "db"})
    assert len(server.tasks) == 1


def test_secrets_that_cannot_be_sent_reject_the_item(farm, server, secret_file):
    secret_file.write_bytes(b"k" * 20000)
    [large] = farm.run(secrets={"KEY": "db"})
    secret_file.unlink()
    [missing] = farm.run(secrets={"KEY": "db"})
    assert outcomes([large, missing]) == ["rejected"] * 2
    assert "Swarming carries 20480" in large.reason
    assert str(secret_file) in missing.reason
    assert server.tasks == []


def test_an_item_is_not_run_without_its_secrets(farm, server, secret_file):
    server.scheduler.on_new_task = lambda task: task.properties.update(secret_bytes=b"")
    [end] = farm.run("echo ran", secrets={"KEY": "db"})
    assert end.outcome == "infra_failed"
    assert log_of(end) == b"the bot's LUCI_CONTEXT holds no secret_bytes\n"


def test_a_masked_log_leaves_room_in_stdout_for_the_result(farm, server, secret_file, monkeypatch):
    """A sixty-fourth of the real sizes."""
    server.scheduler.most_stdout //= 64
    monkeypatch.setattr(request, "_MAX_LOG_BYTES", request._MAX_LOG_BYTES // 64)
    script = 'for n in $(seq 30); do echo "$KEY"; seq 10000; done'
    [end] = farm.run(script, secrets={"KEY": "db"})
    assert (end.outcome, end.log_incomplete) == ("succeeded", True)
    assert log_of(end).startswith(b"***\n1\n") and len(log_of(end)) > 2**20
