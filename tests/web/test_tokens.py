import getpass

import pytest

from tests.support.daemon import Daemon
from tests.web.test_guard import EVENT, TOKENS, bearer, listening

SLEEP = {"text": 'command = ["sleep", "600"]'}
RIGHTS = {"ann": "submit", "bob": "submit", "wall": "read", "boss": "admin"}


def named(folder):
    for name in RIGHTS:
        (folder / name).write_text(f"secret-{name}\n")
    return "".join(f"tokens.{n} = {{ file = '{n}', may = '{may}' }}\n" for n, may in RIGHTS.items())


def test_each_token_has_its_rights_and_runs_say_who(tmp_path):
    with listening(tmp_path, named(tmp_path)) as (daemon, tcp):

        def post(name, route, body=None):
            return tcp.post(f"/api/v1/{route}", json=body or {}, headers=bearer(f"secret-{name}"))

        assert 'needs may = "submit"' in post("wall", "runs", SLEEP).json()["error"]
        assert post("nobody", "runs", SLEEP).status_code == 401
        assert "does not know this token" in post("nobody", "runs", SLEEP).json()["error"]
        first, second = (post("ann", "runs", SLEEP).json()["id"] for _ in range(2))
        own = daemon.submit(SLEEP["text"])
        assert "is ann's" in post("bob", f"runs/{first}/cancel").json()["error"]
        refused = [f"runs/{own}/cancel", f"runs/{own}/reparse", "daemon/stop", "gc", "backup"]
        refused += ["sweeps/sweep/forget", "sweeps/sweep/import"]
        assert {post("ann", route).status_code for route in refused} == {403}
        assert post("ann", "events", EVENT).is_success

        daemon.restart()
        assert post("ann", f"runs/{first}/cancel").is_success
        assert post("boss", f"runs/{second}/cancel").is_success
        daemon.post(f"/runs/{own}/cancel")
        records = [daemon.wait(run) for run in (first, second, own)]
        who = [(run["submitted_by"], run["cancelled_by"]) for run in records]
        assert who == [("ann", "ann"), ("ann", "boss"), (getpass.getuser(),) * 2]
        again = post("bob", f"runs/{first}/retry").json()
        assert (again["submitted_by"], again["cancelled_by"]) == ("bob", None)
        assert "by boss" in daemon.cli("show", second).stdout
        assert "boss" in tcp.get(f"/runs/{second}").text


def test_reading_on_loopback_can_need_a_token(tmp_path):
    with listening(tmp_path, f"{named(tmp_path)}{TOKENS}\nprivate_read = true") as (_, tcp):
        paths = ("/api/v1/runs", "/api/v1/status", "/", "/metrics")
        for token, status in (("", 401), ("report-token", 403), ("secret-wall", 200)):
            headers = bearer(token) if token else {}
            assert {tcp.get(path, headers=headers).status_code for path in paths} == {status}
        assert tcp.get("/healthz").is_success


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("tokens.twin = { file = 'ann', may = 'admin' }", "same token as http.tokens.ann.file"),
        ("tokens.lost = { file = 'absent', may = 'read' }", "http.tokens.lost.file"),
        ("tokens.odd = { file = 'ann', may = 'write' }", "http.tokens.odd.may"),
        ("private_read = true\npublic_read = true", "keep one of them"),
    ],
)
def test_a_bad_token_keeps_the_daemon_from_starting(tmp_path, keys, complaint):
    with Daemon(tmp_path, f"[http]\n{named(tmp_path)}{keys}") as daemon:
        assert complaint in daemon.cli("serve", status=2).stderr
