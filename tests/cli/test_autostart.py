import pytest

from tests.support.daemon import Daemon, is_alive, wait_for


@pytest.fixture
def idle(tmp_path):
    with Daemon(tmp_path) as daemon:
        yield daemon


def test_commands_at_once_share_one_daemon(idle):
    path = idle.write("s.toml", "command = ['true']")
    assert [process.wait() for process in [idle.spawn("run", path) for _ in range(3)]] == [0] * 3
    assert idle.log().count(" serves ") == 1


def test_it_follows_the_config_and_keeps_the_old_daemon_if_that_is_bad(idle):
    idle.cli("list")
    first = idle.pid()
    idle.configure("[executors.local]\nslot = 1")
    assert "executors.local.slot: unknown key; did you mean 'slots'" in idle.cli("list").stderr
    assert idle.pid() == first
    idle.configure("[executors.box]\ntype = 'local'")
    idle.cli("run", idle.write("s.toml", "command = ['true']"), "--executor", "box")
    assert idle.pid() != first


def test_it_gives_way_to_serve_which_gives_way_to_no_one(idle):
    idle.cli("list")
    idle.start()
    assert "already serves" in idle.cli("serve", status=2).stderr


def test_it_leaves_when_idle_but_not_before_its_runs_end(idle):
    idle.configure("idle_exit = 1")
    sweep = idle.write("s.toml", "script = 'until [ -e go ]; do sleep .02; done; sleep 2'")
    idle.cli("run", sweep, "--detach")
    pid = idle.pid()
    idle.write("go", "")
    wait_for(lambda: not is_alive(pid))
    assert "run 1 of s succeeded" in idle.log()


def test_with_autostart_off_the_daemon_is_unreachable(idle):
    idle.configure("autostart = false")
    assert "sweepd serve" in idle.cli("list", status=5).stderr
    idle.cli("check")
    assert not idle.state.exists()


def test_a_state_folder_too_deep_for_a_socket_path_works(tmp_path):
    daemon = Daemon(tmp_path / ("deep" * 40))
    try:
        assert daemon.json("list") == []
    finally:
        daemon.kill()
