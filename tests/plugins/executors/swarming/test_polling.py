import random

import pytest

from sweepd_plugins.executors.swarming import api, tracker
from sweepd_plugins.executors.swarming.api import SharedPolls, TaskResult
from tests.support.daemon import wait_for
from tests.support.launcher import log_of


def test_two_thousand_unfinished_tasks_cost_two_calls_even_after_a_restart(farm, server):
    farm.hold_tasks()
    size = farm.executor.check(farm.shape()).max_jobs
    works = [farm.submit(tasks=size) for _ in range(2000 // size)]
    for task in server.tasks[::2]:
        task.result |= {"state": "RUNNING", "bot_id": "busy"}
    for _ in range(2):
        server.calls.clear()
        states = [each.state for work in works for each in work.poll()]
        assert (states.count("queued"), states.count("running")) == (1000, 1000)
        assert server.calls == {"BatchGetResult": 2}
        farm.restart()


class CountingApi:
    def __init__(self):
        self.calls = 0

    def results(self, task_ids):
        assert 1 <= len(task_ids) <= 1000
        self.calls += 1
        return dict.fromkeys(task_ids, TaskResult(exitCode=self.calls))


@pytest.mark.parametrize("size", [1, 7, 100, 334, 501, 1000])
def test_batches_of_any_size_share_their_calls_and_no_answer_is_given_twice(size):
    counting, shuffle = CountingApi(), random.Random(size).shuffle
    polls, ids = SharedPolls(counting), [f"{number:x}0" for number in range(2000)]
    batches = [(f"b-{start}", ids[start : start + size]) for start in range(0, 2000, size)]
    for name, task_ids in batches:
        polls.watch(name, task_ids)
    last_read = {}
    for _ in range(5):
        shuffle(batches)
        before = counting.calls
        for name, task_ids in batches:
            fetched_by = polls.poll(name, task_ids)[task_ids[0]].exit_code
            assert fetched_by > last_read.get(name, (0, 0))[1]
            last_read[name] = fetched_by, counting.calls
        assert counting.calls - before <= 4


def test_a_task_that_could_be_expired_is_not_called_queued_on_an_old_answer(farm, server):
    farm.hold_tasks()
    work, other = farm.submit(queue_timeout=60), farm.submit()
    work.handle["prepared_at"] -= 60
    other.poll()
    server.tasks[0].result |= {"state": "RUNNING"}
    assert [each.state for each in work.poll()] == ["running"]


def test_a_poll_takes_a_bounded_number_of_ends_and_asks_for_another(farm, server, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_ENDS", 3)
    farm.hold_tasks()
    work = farm.submit(tasks=5)
    for task in server.tasks:
        server.scheduler.end(task, "EXPIRED")
    assert (len(work.poll()), farm.woken) == (3, [work.batch.name])
    assert (len(work.poll()), farm.woken) == (2, [work.batch.name])


def test_stdout_is_read_live_and_only_once(farm, server, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_STDOUT_CHUNK", 100)
    offsets, get_stdout = [], server.api.GetStdout
    server.api.GetStdout = lambda asked: offsets.append(asked["offset"]) or get_stdout(asked)
    work = farm.submit(f"echo première; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo 2")
    assert wait_for(work.log).decode() == "première\n"
    assert work.log(offset=5) == "première\n".encode()[5:]
    offsets.clear()
    read = len(server.tasks[0].stdout)
    farm.restart()
    (tmp_path / "go").touch()
    [end] = work.finish()
    assert log_of(end).decode() == "première\n2\n"
    assert min(offsets) == read
