"""A daemon that serves another user, whose folder it can only read, as under the systemd unit."""

import json
import os
import pwd
import subprocess
import sys

import pytest

from sweepd.model.base.sending import programs_on
from tests.support.daemon import Daemon
from tests.support.needs import need_program

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

NOBODY = pwd.getpwnam("nobody")
THEIRS = {"HOME": "/home/member", "USER": "member", "TZ": "Asia/Tokyo", "PATH": os.defpath}
SHOW = "script = 'echo \"$HOME $USER $TZ ${XDG_CACHE_HOME-unset}\"'"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    top = tmp_path_factory.mktemp("members")
    own = {"HOME": str(top), "USER": "service", "TZ": "UTC"}
    with Daemon(top / "daemon", 'sweeps_dir = "watched"', own) as daemon:
        daemon.env.pop("XDG_CACHE_HOME", None)
        daemon.write("watched/nightly.toml", SHOW)
        daemon.home = top / "home"
        daemon.home.mkdir()
        os.chown(daemon.home, NOBODY.pw_uid, NOBODY.pw_gid)
        daemon.python = top / "python"
        daemon.python.write_text(
            f"#!/bin/sh\nexec {need_program('unshare')} --mount "
            f"{need_program('setpriv')} --bounding-set -dac_override,-dac_read_search sh -c "
            f"""'mount --bind -o ro {daemon.home} {daemon.home} && exec "$0" "$@"' """
            f'{sys.executable} "$@"\n'
        )
        daemon.python.chmod(0o755)
        daemon.start()
        daemon.state.chmod(0o711)
        (daemon.state / "sweepd.sock").chmod(0o666)
        yield daemon


def post_as_member(daemon, body):
    argv = [need_program("curl"), "-qs", "--unix-socket", "sweepd.sock", "--json", json.dumps(body)]
    done = subprocess.run(
        [*argv, "http://localhost/api/v1/runs"],
        cwd=daemon.state,
        user=NOBODY.pw_uid,
        group=NOBODY.pw_gid,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout)


def printed(daemon, run):
    assert daemon.wait(run["id"])["phase"] == "succeeded"
    return daemon.cli("logs", run["id"], 0).stdout.split()


def test_a_watched_sweep_has_the_daemons_environment_whoever_starts_it(service):
    expected = [service.env["HOME"], "service", "UTC", "unset"]
    body = {"sweep": "nightly", "env": THEIRS}
    assert printed(service, post_as_member(service, body)) == expected
    assert printed(service, service.post("/runs", body)) == expected


def test_a_members_own_sweep_keeps_all_but_their_account(service):
    body = {"text": SHOW, "path": str(service.home / "own.toml"), "env": THEIRS}
    expected = [service.env["HOME"], "service", "Asia/Tokyo", "unset"]
    assert printed(service, post_as_member(service, body)) == expected
    assert printed(service, service.post("/runs", body))[:2] == ["/home/member", "member"]


def each_in(folder):
    env = THEIRS | {"XDG_CACHE_HOME": "/home/member/.cache"}
    text = f"{SHOW}\nmatrix.line = ['a']"
    return {"mode": "each", "text": text, "path": str(folder / "each"), "env": env}


def test_each_is_refused_where_only_the_member_can_write(service):
    before = len(service.get("/runs"))
    error = post_as_member(service, each_in(service.home))["error"]
    assert f"cannot write to {service.home}" in error
    assert "--config /dev/null" in error
    assert len(service.get("/runs")) == before


def test_each_works_where_the_daemon_can_write(service, tmp_path):
    run = post_as_member(service, each_in(tmp_path))
    assert printed(service, run) == [service.env["HOME"], "service", "Asia/Tokyo", "unset"]


def with_closed_folder(service, tmp_path, program, script):
    """A submission whose PATH begins with a folder that only the member can enter."""
    (folder := tmp_path / "bin").mkdir(0o700)
    (folder / program).touch(0o755)
    os.chown(folder, NOBODY.pw_uid, NOBODY.pw_gid)
    path = f"{folder}:{os.defpath}"
    text = f"script = '{script}'  # not {program}"
    return {"text": text, "env": THEIRS | {"PATH": path}, "programs": programs_on(path)}


@pytest.mark.parametrize(
    ("program", "script", "complaint"),
    [("cat", "./starts-it", "cat, and would run /bin/cat;"), ("own", "own | wc", "own;")],
)
def test_a_program_that_the_daemon_would_miss_is_refused(
    service, tmp_path, program, script, complaint
):
    reply = post_as_member(service, with_closed_folder(service, tmp_path, program, script))
    assert f"cannot run {tmp_path}/bin/{complaint}" in reply["error"]


def test_a_closed_folder_is_no_matter_if_it_is_known_to_change_nothing(service, tmp_path):
    body = with_closed_folder(service, tmp_path, "own", "echo fine")
    run = post_as_member(service, body)
    assert (printed(service, run), run["warnings"]) == (["fine"], [])
    assert "cannot enter" in post_as_member(service, body | {"programs": None})["error"]
