"""The executor under a real daemon."""

import json

import httpx
import pytest

from tests.support.daemon import Daemon, wait_for
from tests.support.servers import free_port
from tests.support.swarming.ordeal import CALL_FAULTS, Ordeal
from tests.support.swarming.pubsub import SUBSCRIPTION, TOPIC, PubSub


@pytest.fixture
def start(server, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Daemon(tmp_path / "daemon") as daemon:

        def start(**keys):
            http = f'[http]\nlisten = "{address}"\npublic_url = "http://{address}"\n'
            daemon.configure(http + server.config_toml(**keys))
            daemon.url = f"http://{address}/api/v1"
            return daemon.restart()

        yield start


def sweep(text):
    return f'executor = "swarming"\n{text}'


def post(url, **options):
    return httpx.post(url, trust_env=False, timeout=60, **options).status_code


def test_through_every_fault_and_two_kills_each_attempt_is_one_task(tmp_path):
    faults = Ordeal(tmp_path, size=60).run()["faults"]
    assert faults["daemon killed"] == 2
    assert set(faults) >= {*CALL_FAULTS, "bot death", "expiry"}


def test_the_first_result_binds_retries_repetitions_and_with_previous_the_next_run(start, server):
    def publish(says, version):
        server.scheduler.cipd.publish("tool", {"tool": f"#!/bin/sh\necho {says}\n"}, version)

    def run(version):
        text = """
            script = '''./tool; echo "$SWARMING_BOT_ID"
                [ "$SWEEPD_RUN $SWEEPD_INDEX $SWEEPD_ATTEMPT" != "1 0 0" ]'''
            repetitions = 3
            parallelism = 3
            previous = true
            retry.failed = 1
            swarming.snapshot_dimensions = ["id"]
        """
        text += f'swarming.cipd_packages = [{{ name = "tool", version = "{version}" }}]'
        record = daemon.run(sweep(text))
        assert record["phase"] == "succeeded"
        return {daemon.item_log(record["id"], index).decode() for index in range(3)}

    publish("old", "latest")
    server.scheduler.on_new_task = lambda task: server.tasks and publish("new", "latest")
    daemon = start()
    [log] = run("latest")
    assert log.startswith("old\nbot-")
    assert run("latest") == {log}

    publish("first", "stable")
    assert run("stable") == {log.replace("old", "first")}
    publish("second", "stable")
    assert run("stable") == {log.replace("old", "first")}


def test_a_progress_token_is_good_for_its_own_attempt_and_only_while_it_runs(
    start, server, tmp_path
):
    daemon = start()
    script = f"until [ -e {tmp_path}/go$n ]; do sleep 0.05; done"
    run = daemon.submit(sweep(f"script = '{script}'\nmatrix.n = [0, 1]"))
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"] == 2)
    sent = [json.loads(task.properties["secret_bytes"])["attempts"][0] for task in server.tasks]
    own, other = sorted(sent, key=lambda attempt: attempt["item"])
    link = {"name": "trace", "uri": "https://example.com/trace"}
    event = {
        "json": {"reason": "half way", "logs": [link], "custom_info": {"percent": 50}},
        "headers": {"Authorization": f"Bearer {own['progress_token']}"},
    }
    assert post(own["progress_url"], **event) < 300
    [attempt] = daemon.items(run)[0]["attempts"]
    assert (attempt["reason"], attempt["custom_info"]) == ("half way", {"percent": 50})
    for url in other["progress_url"], f"{daemon.url}/runs/{run}/cancel", f"{daemon.url}/events":
        assert post(url, **event) in (401, 403)

    (tmp_path / "go0").touch()
    wait_for(lambda: daemon.items(run)[0]["phase"] == "succeeded")
    assert 400 <= post(own["progress_url"], **event) < 500
    [attempt] = daemon.items(run)[0]["attempts"]
    assert {each["name"] for each in attempt["logs"]} == {"task", "trace"}


def test_a_result_in_cas_is_a_hit_until_it_expires(start, server):
    text = sweep("""
        script = 'tr a-z A-Z < in.txt > "$SWEEPD_OUT/out.txt"'
        inputs = ["in.txt"]
        outputs = ["out.txt"]
        cache = true
    """)
    daemon = start()
    daemon.write("in.txt", "quiet")
    assert [daemon.run(text)["counts"]["cached"] for _ in range(2)] == [0, 1]
    daemon.cli("outputs", "last", "kept")
    assert (daemon.folder / "kept/0/out.txt").read_text() == "QUIET"

    start(cas=server.config()["cas"] | {"retention": "1ms"})
    assert [daemon.run(text, "brief")["counts"]["cached"] for _ in range(2)] == [0, 0]
    assert len(server.tasks) == 3


def test_a_short_queue_timeout_expires_only_what_never_began(start, server):
    def start_one_just_after_a_poll(request):
        reply = get_results(request)
        first = next(task for task in server.tasks if task.tagged("sweepd_item") == ["0"])
        server.scheduler.let_go(first)
        wait_for(lambda: first.state != "PENDING")
        return reply

    get_results, server.api.BatchGetResult = server.api.BatchGetResult, start_one_just_after_a_poll
    server.scheduler.on_new_task = lambda task: setattr(task, "held", True)
    daemon = start(poll_interval="3s")
    record = daemon.run(sweep('script = "sleep 2"\nqueue_timeout = 1\nmatrix.n = [0, 1]'))
    outcomes = [item["attempts"][0]["outcome"] for item in daemon.items(record["id"])]
    assert outcomes == ["succeeded", "expired"]
    assert sorted(task.state for task in server.tasks) == ["CANCELED", "COMPLETED"]


@pytest.mark.parametrize("delivery", ["pull", "push"])
def test_a_notification_ends_a_run_long_before_its_next_poll(start, server, delivery):
    with PubSub() as pubsub:
        server.scheduler.pubsub = pubsub
        server.scheduler.on_new_task = lambda task: setattr(task, "held", True)
        keys = {"topic": TOPIC, "endpoint": pubsub.url}
        keys |= {"subscription": SUBSCRIPTION} if delivery == "pull" else {}
        daemon = start(poll_interval="1h", pubsub=keys)
        notify = f"{daemon.url}/executors/swarming/notify"
        if delivery == "push":
            pubsub.push = lambda body: post(notify, content=body)
        run = daemon.submit(sweep('command = ["true"]'))
        wait_for(lambda: any(item["attempts"] for item in daemon.items(run)), "the first poll")
        assert post(notify, json={"message": {}}) == 403
        server.scheduler.let_go()
        assert daemon.wait(run)["phase"] == "succeeded"
