from datetime import UTC, datetime, timedelta

import pytest

from sweepd.plugin import TriggerContext
from sweepd.testing.trigger import TriggerContract
from sweepd_plugins.triggers.git import GitConfig, GitTrigger

NOW = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.fixture
def branch():
    return ["c0", "c1"]


@pytest.fixture
def create(branch, tmp_path):
    def new_commits(since, limit):
        return branch[branch.index(since) + 1 :][-limit:] if since in branch else branch[-1:]

    context = TriggerContext(sweep="s", folder=tmp_path, new_commits=new_commits)
    return lambda: GitTrigger(GitConfig(backlog=3), context)


class TestGit(TriggerContract):
    @pytest.fixture
    def provoke(self, branch):
        def commit(now):
            branch.append(f"c{len(branch)}")
            return now

        return commit


def test_it_begins_with_the_head(create):
    assert create().poll(None, NOW).firing.build == "c1"


def test_a_backlog_is_bounded_and_worked_off_without_a_wait(create, branch):
    branch += [f"c{n}" for n in range(2, 9)]
    state, seen = {"commit": "c1"}, []
    while (polled := create().poll(state, NOW)).firing:
        state = polled.state
        seen.append((polled.firing.build, polled.again_at - NOW))
    assert seen == [("c6", timedelta()), ("c7", timedelta()), ("c8", timedelta(minutes=1))]
