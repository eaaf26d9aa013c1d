"""Real hosts that are cut off, rebooted, unknown or bare."""

import shutil
import subprocess

import pytest

from sweepd.plugin import ExecutorContext, Refused, TryLater
from sweepd.testing.executor_driver import Driver, MemoryStorage, log_of
from sweepd_plugins.executors.ssh import SshConfig, SshSettings
from sweepd_plugins.executors.ssh.executor import SshExecutor
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.needs import need_program
from tests.support.ssh_host import config_for

WAIT = "touch ~/began; until [ -e ~/go ]; do sleep 0.05; done; echo done"


def driver_for(folder, *servers, **keys):
    config = SshConfig.model_validate(config_for(folder, *servers) | keys)
    context = ExecutorContext(name="lab", scratch=folder / "scratch", storage=MemoryStorage())
    return Driver(lambda it: SshExecutor(config, it), context, folder, {"settings": SshSettings()})


def sh(script):
    return {"argv": ["sh", "-c", script]}


def attempts(daemon, run):
    return [[(a["host"], a["outcome"]) for a in item["attempts"]] for item in daemon.items(run)]


def test_a_sweep_on_two_hosts_goes_on_when_one_is_cut_off(one, two, tmp_path):
    keys = config_for(tmp_path, one, two) | {"lost_after": 0.5, "poll_interval": 0.2}
    with Daemon(tmp_path / "daemon", executor_toml("lab", "ssh", **keys)).start() as daemon:
        daemon.write("data", "words")
        lab = "executor = 'lab'\ninputs = ['data']\n"
        run = daemon.submit(f"{lab}script = '{WAIT}'\nmatrix.n = [1, 2, 3, 4]")
        wait_for(lambda: (one.home / "began").exists() and (two.home / "began").exists())
        one.cut_off()
        (two.home / "go").touch()
        assert daemon.wait(run)["phase"] == "succeeded"
        assert sorted(attempts(daemon, run)) == [
            [("one", "lost"), ("two", "succeeded")],
            *[[("two", "succeeded")]] * 3,
        ]

        def state():
            return next(
                e["error"] for e in daemon.get("/status")["executors"] if e["name"] == "lab"
            )

        assert "host one" in state() and "host two" not in state()
        scrape = daemon.http.get("http://localhost/metrics").text
        assert 'sweepd_host_up{executor="lab",host="one"} 0' in scrape
        assert 'sweepd_host_up{executor="lab",host="two"} 1' in scrape

        assert one.leftovers()
        one.connect()
        wait_for(lambda: not one.leftovers(), "the job that was given up to be stopped")
        wait_for(lambda: not state(), "the host to be shown as up")

        copies = [path for host in (one, two) for path in (host.work / "inputs").iterdir()]
        inodes = [path.stat().st_ino for path in copies]
        axis = "matrix.host = ['one', 'two']\nssh.hosts = ['${{ host }}']"
        run = daemon.run(f"{lab}script = 'hostname; cat data'\n{axis}")["id"]
        assert [daemon.item_log(run, n) for n in (0, 1)] == [b"one\nwords", b"two\nwords"]
        assert len(copies) == 2 and [path.stat().st_ino for path in copies] == inodes


def test_a_job_outlives_an_outage_and_the_daemon(one, tmp_path):
    driver = driver_for(tmp_path, one)
    launch = driver.prepare([sh(WAIT)])
    launch.submit()
    wait_for((one.home / "began").exists)
    one.cut_off()
    with pytest.raises(TryLater, match="host one"):
        launch.poll()
    (one.home / "go").touch()
    driver.restart()
    one.connect()
    [result] = launch.finish()
    assert (result.outcome, log_of(result)) == ("succeeded", b"done\n")


def test_all_that_was_sent_to_a_host_out_of_reach_may_have_run(one, tmp_path):
    driver = driver_for(tmp_path, one, lost_after=0)
    launch = driver.prepare([sh(WAIT), sh("true")])
    launch.submit()
    launch.poll_until(lambda: launch.latest)
    one.cut_off()
    assert [each.outcome for each in launch.finish()] == ["lost", "lost"]


def test_a_reboot_loses_only_the_item_that_was_running(one, tmp_path):
    driver = driver_for(tmp_path, one)
    launch = driver.prepare([sh("echo first"), sh(WAIT), sh("true")])
    launch.submit()
    wait_for((one.home / "began").exists)
    wait_for(lambda: launch.poll() or 1 in launch.latest)
    launch.forget_results()
    one.power_off()
    one.boot()
    driver.restart()
    first, running, later = launch.finish()
    assert (first.outcome, log_of(first)) == ("succeeded", b"first\n")
    assert (running.outcome, running.reason) == ("lost", "one was rebooted")
    assert later.state == "skipped"
    launch.release()
    assert not one.leftovers()


def test_work_for_a_host_that_is_down_is_handed_back_until_it_returns(one, two, tmp_path):
    one.cut_off()
    driver = driver_for(tmp_path, one, two)
    assert [each.state for each in driver.run([sh("true")])] == ["skipped"]
    assert driver.executor.is_down("one") and not driver.executor.is_down("two")
    one.connect()
    wait_for(lambda: not driver.executor.is_down("one"))
    assert [(x.host, x.outcome) for x in driver.run([sh("true")])] == [("one", "succeeded")]


@pytest.mark.parametrize("known_key", [None, "user_key.pub"], ids=["unknown", "changed"])
def test_a_host_with_a_wrong_key_is_sent_nothing(one, tmp_path, known_key):
    known = f"[127.0.0.1]:{one.port} {(one.folder / known_key).read_text()}" if known_key else ""
    one.known_hosts.write_text(known)
    one.ssh_config.write_text(one.ssh_config.read_text() + "StrictHostKeyChecking no\n")
    with pytest.raises(Refused, match=r"host one: .*verification failed; .* known_hosts"):
        driver_for(tmp_path, one).prepare([sh("true")]).submit()
    assert not one.work.exists() and one.known_hosts.read_text() == known


def test_a_host_with_only_busybox_behind_a_jump_host(one, two, tmp_path):
    need_program("busybox")
    (two.home / "bin").mkdir()
    subprocess.run([shutil.which("busybox"), "--install", "-s", two.home / "bin"], check=True)
    (two.home / ".bashrc").write_text("PATH=/root/bin")
    two.ssh_config.write_text(two.ssh_config.read_text() + "ProxyJump one\n")
    driver = driver_for(tmp_path, one, two, hosts=["two"])
    [result] = driver.run([sh("hostname; echo $PATH")])
    assert (result.outcome, log_of(result)) == ("succeeded", b"two\n/root/bin\n")
    assert "Accepted publickey" in (one.folder / "sshd.log").read_text()


def test_a_secret_is_in_no_file_on_the_host(one, tmp_path):
    (tmp_path / "token").write_text("hunter2hunter2")
    driver = driver_for(tmp_path, one, secrets={"token": {"file": str(tmp_path / "token")}})
    script = 'echo "${#TOKEN}"; ! grep -rlF -D skip "$TOKEN" /root /tmp'
    [result] = driver.run([sh(script)], secrets={"TOKEN": "token"})
    assert (result.outcome, log_of(result)) == ("succeeded", b"14\n")


@pytest.mark.parametrize(
    ("hosts", "error"),
    [(["-v"], "is not a host"), (["bench:22"], "cannot have a port"), (["a", "a"], "twice")],
)
def test_a_bad_list_of_hosts_is_refused(hosts, error):
    with pytest.raises(ValueError, match=error):
        SshConfig(hosts=hosts)


def test_a_sweep_cannot_name_a_host_that_the_config_lacks(tmp_path):
    driver = driver_for(tmp_path, hosts=["one"])
    with pytest.raises(Refused, match=r"ssh\.hosts: .* no host 'three'; .* one of: one"):
        driver.executor.check(driver.shape(settings=SshSettings(hosts=["three"])))
