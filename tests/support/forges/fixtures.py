"""Forges for tests. Every one is on loopback."""

import pytest

from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import choose
from tests.support.forges.gitea import GiteaServer


def create_forge(config):
    assert config["url"].startswith("http://127.0.0.1:")
    choice = choose(installed_plugins().forges, config, "config.toml", "forges", "work")
    return choice.type.create(choice.config)


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with GiteaServer(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def no_pause_between_writes(monkeypatch):
    monkeypatch.setattr("sweepd_plugins.forges.github.WRITE_GAP_SECONDS", 0)
