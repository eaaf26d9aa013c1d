import json
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.daemon import Daemon, wait_for
from tests.support.merge_cases import CASES, comparable

START = {"sweep": "elsewhere", "phase": "running", "occurred_at": "2031-03-09T08:00:00Z"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")).start() as daemon:
        yield daemon


def send(daemon, case):
    names = {"sweep": "elsewhere", "key": case["name"]}
    replies = [daemon.http.post("/events", json=event | names) for event in case["events"]]
    assert {reply.status_code for reply in replies} <= {200, 409}
    record = daemon.get(f"/runs/{replies[0].json()['id']}")
    return record | {"rejected": [n for n, reply in enumerate(replies) if reply.status_code == 409]}


@pytest.mark.parametrize("case", [c for c in CASES if "given" not in c], ids=lambda c: c["name"])
def test_reported_events_fold_into_a_run(shared, case):
    record = send(shared, case)
    assert comparable({key: record[key] for key in case["expect"]}) == comparable(case["expect"])


def test_inline_output_over_the_limit_is_moved_to_storage(tmp_path):
    (case,) = [case for case in CASES if "given" in case]
    with Daemon(tmp_path, "storage.inline_limit = 0").start() as daemon:
        record = send(daemon, case)
        stored = Path(unquote(urlsplit(record["output_uri"]).path))
        record["offloaded_data"] = json.loads(
            wait_for(lambda: stored.exists() and stored.read_text())
        )
    assert comparable({key: record[key] for key in case["expect"]}) == comparable(case["expect"])


def test_attempts_are_separate_runs_and_children_mark_their_parent(shared):
    parent = shared.post("/events", START | {"key": "p", "task_type": "suite"})
    children = [
        shared.post("/events", START | {"key": "c", "parent": parent["id"], "attempt": n})["id"]
        for n in (0, 1)
    ]
    assert (parent["is_parent"], shared.get(f"/runs/{parent['id']}")["is_parent"]) == (False, True)
    assert [run["id"] for run in shared.get("/runs", parent=parent["id"])] == children[::-1]
    assert shared.http.post(f"/runs/{parent['id']}/cancel").status_code == 409


@pytest.mark.parametrize(
    "fault",
    [
        {"occurred_at": "2031-03-09T08:00:00"},
        {"occurred_at": None},
        {"phase": "done"},
        {"parent": 2**62},
        {"key": ""},
        {"phase_version": 2**64},
        {"custom_info": {"x": float("nan")}},
        {"reason": "\ud800"},
    ],
)
def test_an_invalid_event_is_422_and_stores_nothing(shared, fault):
    body = json.dumps(START | {"sweep": "invalid", "key": "k"} | fault)
    assert shared.http.post("/events", content=body).status_code == 422
    assert shared.get("/runs", sweep="invalid") == []
