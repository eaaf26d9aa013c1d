import os
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from sweepd.plugin import TriggerContext
from sweepd.testing.trigger import TriggerContract
from sweepd_plugins.triggers.files import FilesConfig, FilesTrigger


def files(folder, *paths):
    return FilesTrigger(FilesConfig(paths=list(paths)), TriggerContext(sweep="s", folder=folder))


class Follower:
    def __init__(self, trigger):
        self.trigger, self.state, self.now = trigger, None, datetime(2027, 1, 1, tzinfo=UTC)
        assert not self.fires_after(0)

    def fires_after(self, seconds):
        self.now += timedelta(seconds=seconds)
        polled = self.trigger.poll(self.state, self.now)
        self.state = polled.state
        return polled.firing is not None

    def fires(self):
        return self.fires_after(0) or self.fires_after(2)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/a.txt").write_text("one")
    return tmp_path / "data"


class TestFiles(TriggerContract):
    @pytest.fixture
    def create(self, data):
        return lambda: files(data.parent, "data")

    @pytest.fixture
    def provoke(self, data):
        def add(now):
            (data / "deep" / uuid.uuid4().hex).touch()
            return now

        return add


def test_only_a_change_of_content_or_names_fires(data):
    follower = Follower(files(data.parent, "data/*.txt"))
    os.utime(data / "a.txt", (1, 1))
    (data / "b.csv").write_text("not matched")
    assert not follower.fires()
    (data / "a.txt").write_text("other")
    assert follower.fires()
    (data / "a.txt").rename(data / "b.txt")
    assert follower.fires()
    (data / "b.txt").unlink()
    assert follower.fires()


def test_other_paths_are_not_a_change(data):
    follower = Follower(files(data.parent, "data"))
    follower.trigger = files(data.parent, "elsewhere")
    assert not follower.fires()


def test_a_file_that_is_still_growing_waits(data):
    follower = Follower(files(data.parent, "data"))
    for size in range(4, 8):
        (data / "a.txt").write_text("x" * size)
        assert not follower.fires_after(3)
    assert not follower.fires_after(1)
    assert follower.fires_after(1)


def test_hidden_files_pipes_and_dangling_links_do_not_count(data):
    follower = Follower(files(data.parent, "data"))
    (data / ".a.txt.swp").write_text("an editor's")
    os.mkfifo(data / "pipe")
    (data / "link").symlink_to("nowhere")
    assert not follower.fires()


@pytest.mark.parametrize(
    ("pattern", "folder", "deep"),
    [
        ("data", "data", True),
        ("data/a.txt", "data", False),
        ("data/*.txt", "data", False),
        ("data/**/*.txt", "data", True),
        ("data/not/yet/*", "data", False),
    ],
)
def test_watched_folders(data, pattern, folder, deep):
    assert files(data.parent, pattern).folders() == [(data.parent / folder, deep)]
