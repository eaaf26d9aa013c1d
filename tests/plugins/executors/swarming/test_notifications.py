import base64
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sweepd.plugin import Refused, TryLater
from tests.support.daemon import wait_for
from tests.support.swarming.auth import Issuer, LocalAuth
from tests.support.swarming.driver import outcomes
from tests.support.swarming.pubsub import SUBSCRIPTION, TOPIC, PubSub, push_body


@pytest.fixture
def pubsub(farm, server, caplog):
    caplog.set_level(logging.INFO, "sweepd_plugins")
    with PubSub() as pubsub:
        server.scheduler.pubsub = pubsub
        pubsub.config = {"topic": TOPIC, "subscription": SUBSCRIPTION, "endpoint": pubsub.url}
        farm.restart(pubsub=pubsub.config)
        farm.hold_tasks()
        yield pubsub


@pytest.fixture
def message(farm, server, pubsub):
    """The true notification of a task's end."""
    farm.submit()
    server.scheduler.end(server.tasks[0], "EXPIRED")
    return pubsub.published[0]


def altered(message, **data):
    data = json.loads(base64.b64decode(message["data"])) | data
    return message | {"data": base64.b64encode(json.dumps(data).encode()).decode()}


def test_a_pulled_message_prompts_a_poll_and_a_bad_one_is_acknowledged_too(
    farm, server, pubsub, tmp_path, monkeypatch, caplog
):
    pubsub.issuer = server.issuer = Issuer()
    stop = threading.Event()
    with LocalAuth(pubsub.issuer) as auth, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("LUCI_CONTEXT", str(auth.write_context(tmp_path / "context.json")))
        work, _ = farm.submit(), farm.submit()
        pubsub.publish(b"not JSON", {})
        server.scheduler.end(server.tasks[0], "EXPIRED")
        watching = pool.submit(farm.executor.watch, stop)
        try:
            wait_for(lambda: not pubsub.unacknowledged or watching.done())
        finally:
            stop.set()
        watching.result()
    assert farm.woken == [work.batch.name]
    assert "dropped a Pub/Sub message" in caplog.text


def test_a_push_outlives_a_restart_and_gets_past_a_shared_answer(farm, server, pubsub):
    work, other = farm.submit(), farm.submit()
    farm.restart(pubsub=pubsub.config)
    work.poll()
    other.poll()
    pubsub.push = lambda body: farm.executor.notify({}, body)
    server.scheduler.end(server.tasks[0], "EXPIRED")
    assert farm.woken == [work.batch.name]
    assert outcomes(work.poll()) == ["expired"]


def test_a_repeat_is_dropped_and_logged(farm, message, caplog):
    for _ in range(2):
        farm.executor.notify({}, push_body(message))
    assert len(farm.woken) == 1
    assert "it is a repeat" in caplog.text


def test_a_message_about_a_task_that_was_not_stored_asks_the_server_nothing(
    farm, server, message, caplog
):
    server.calls.clear()
    farm.executor.notify({}, push_body(altered(message, task_id="abc0")))
    assert (farm.woken, server.calls) == ([], {})
    assert "'abc0' is not being waited for" in caplog.text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda message: push_body(message | {"attributes": {}}),
        lambda message: push_body(message | {"attributes": {"auth_token": "0" * 64}}),
        lambda message: push_body(message | {"attributes": {"auth_token": "é"}}),
        lambda message: push_body(altered(message, userdata="b-1")),
        lambda message: push_body(altered(message, userdata=7)),
        lambda message: push_body(message | {"data": "%"}),
        lambda message: push_body([]),
        lambda message: b"\xff",
    ],
)
def test_a_push_that_is_not_authentic_is_refused_and_logged(farm, message, caplog, spoil):
    with pytest.raises(Refused):
        farm.executor.notify({}, spoil(message))
    assert farm.woken == []
    assert "dropped" in caplog.text
    farm.executor.notify({}, push_body(message))
    assert len(farm.woken) == 1


def test_polling_alone_is_enough_when_pubsub_is_broken(farm, server, pubsub):
    farm.restart(pubsub=pubsub.config | {"subscription": f"{SUBSCRIPTION}-gone"})
    with pytest.raises(TryLater, match="NOT_FOUND"):
        farm.executor.watch(threading.Event())
    work = farm.submit()
    server.scheduler.let_go()
    assert outcomes(work.finish()) == ["succeeded"]


def test_without_pubsub_pushes_are_refused(farm):
    with pytest.raises(Refused, match="no `pubsub`"):
        farm.executor.notify({}, b"{}")
