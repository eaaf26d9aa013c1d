"""The files that go with a sweep to another host's daemon."""

import os

import pytest

from sweepd.client import Client, Refused
from sweepd.model.base.sending import MAX_SENT_BYTES
from tests.web.test_guard import TOKENS, listening

SWEEP = """
command = ["./show.sh", "${{ name }}"]
inputs = ["data/${{ name }}.${{ kind }}", "lib"]
cache = true
vars.kind = "bin"
matrix.name = { lines = "names.txt" }
matrix.part = { glob = "parts/*" }
"""


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("far"), TOKENS) as (daemon, tcp):
        yield daemon, str(tcp.base_url)


@pytest.fixture
def client(far, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPD_TOKEN", "full-token")
    monkeypatch.chdir(tmp_path)
    return Client(url=far[1])


def test_what_items_read_is_sent_and_nothing_else(far, client, tmp_path):
    daemon, folder = far[0], tmp_path / "project"
    files = {
        "s.toml": SWEEP,
        "show.sh": '#!/bin/sh\ncat "data/$1.txt"; find . -type f | sort; date -r lib/a/b +%s',
        "names.txt": "it's one\n",
        "data/it's one.txt": "first\n",
        "data/unlisted.txt": "",
        "parts/p": "",
        "lib/a/b": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "show.sh").chmod(0o755)
    os.utime(folder / "lib/a/b", (1000, 1000))

    def run():
        return client.run(folder / "s.toml", set={"kind": "txt"}).wait()

    first = run()
    sent = [f"./{name}" for name in sorted(files.keys() - {"s.toml", "data/unlisted.txt"})]
    assert daemon.item_log(first.id).decode().splitlines() == ["first", *sent, "1000"]
    assert run().record()["counts"]["cached"] == 1
    (folder / "data/it's one.txt").write_text("second\n")
    assert daemon.item_log(run().id).startswith(b"second")


def test_old_folders_go_and_a_retry_then_says_so(far, client, tmp_path):
    daemon, sweep = far[0], {"script": "false", "inputs": ["a"]}
    (tmp_path / "a").touch()
    old = client.run(sweep).wait()
    daemon.wait(daemon.post(f"/runs/{old.id}/retry")["id"])
    for folder in (daemon.state / "sent").iterdir():
        os.utime(folder, (0, 0))
    client.run(sweep).wait()
    daemon.post("/plan", {"text": "script = 'true'", "files": {"a": {"base64": ""}}})
    with pytest.raises(Refused, match="unknown key"):
        client.run(sweep | {"slip": 1})
    assert len(list((daemon.state / "sent").iterdir())) == 1
    assert "are gone" in daemon.http.post(f"/runs/{old.id}/retry").json()["error"]


def test_the_client_refuses_what_it_cannot_send(client, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")
    with open("large", "wb") as file:
        file.truncate(MAX_SENT_BYTES)
    assert client.run({"script": "true", "inputs": ["large"]}).wait().phase == "succeeded"
    (tmp_path / "small").write_text("x")
    os.symlink("../small", "link")
    with pytest.raises(Refused, match=r"inputs: with link, .* 16 MiB"):
        client.run({"script": "true", "inputs": ["large", "link"]})
    with pytest.raises(Refused, match="outside the sweep's folder"):
        client.run({"script": "true", "inputs": ["../small"]})


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"../a": {"base64": ""}}, "not a plain path"),
        ({"a": {"base64": "?"}}, "is not base64"),
        ({"a": {"base64": ""}, "a/b": {"base64": ""}}, "cannot write a/b"),
    ],
)
def test_the_daemon_refuses_bad_files(far, files, complaint):
    reply = far[0].http.post("/runs", json={"text": "script = 'true'", "files": files})
    assert (reply.status_code, complaint in reply.json()["error"]) == (422, True)


def test_the_files_of_each_stage_are_sent(far, client, tmp_path):
    for name, text in {"names.txt": "a\n", "a.bin": "one\n", "b.bin": "", "made": ""}.items():
        (tmp_path / name).write_text(text)
    first = {
        "script": 'ls; cat a.bin > "$SWEEPD_OUT/made"',
        "inputs": ["${{ name }}.${{ kind }}"],
        "matrix": {"name": {"lines": "names.txt"}},
        "outputs": ["made"],
    }
    second = {"script": "true", "matrix": {"file": {"glob": "made", "after": "first"}}}
    run = client.run({"vars": {"kind": "bin"}, "stages": {"first": first, "second": second}})
    assert run.wait().phase == "succeeded"
    assert far[0].item_log(run.id, stage="first").split() == [b"a.bin", b"names.txt"]
