"""What the code of a request from a branch can reach, in real bubblewrap."""

import os
import shutil
import sys
from pathlib import Path

import httpx

from tests.support.daemon import wait_for
from tests.support.forges.stand_in import TOKEN
from tests.support.forges.watching import Watcher, toml
from tests.support.needs import need_program
from tests.support.servers import free_port
from tests.support.ssh_host import SshHost, config_for

FETCH = """
import http.client, sys
for path in ("/healthz", "/api/v1/runs"):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", path)
    print(path[1:], connection.getresponse().status)
"""


def test_a_branch_keeps_its_tools_and_the_network_but_not_the_daemons_files(tmp_path, site):
    need_program("bwrap")
    port, tool = free_port(), tmp_path / "toolchain/cc"
    tool.parent.mkdir()
    tool.write_text("echo compiled")
    with Watcher(tmp_path / "daemon", site, config=f"http.listen = '127.0.0.1:{port}'") as watcher:
        script = f"""exec 2>/dev/null
        sh {tool}; touch {tool}.cache && echo cached
        {sys.executable} fetch.py {port}
        echo "token: $(wc -c <{site.token_file}), config: $(wc -c <{watcher.config})"
        ! test -e {watcher.state}/sweepd.db || echo database
        ! test -e {watcher.state}/sweepd.sock || echo socket
        ! touch {watcher.sweeps}/new.toml || echo sweeps
        ! mv {watcher.folder} {watcher.folder}.moved || echo moved
        ! test -e /proc/{watcher.watch().process.pid}/root{watcher.state}/sweepd.db || echo process
        touch {tmp_path}/looked; until test -e {watcher.gate}; do sleep 0.05; done
        exit 1"""
        number, head = site.open_request(files={"build.sh": script, "fetch.py": FETCH})
        wait_for((tmp_path / "looked").exists)
        assert httpx.get(f"http://127.0.0.1:{port}/api/v1/runs", trust_env=False).is_success
        watcher.gate.touch()
        assert watcher.comment(number, "compiled").split("```")[1].split("\n")[1:-1] == [
            *("compiled", "cached", "healthz 200", "api/v1/runs 403", "token: 0, config: 0")
        ]
        assert watcher.status(head)["state"] == "failed"


def test_without_bubblewrap_only_trusted_branches_run_and_the_token_is_masked(tmp_path, site):
    programs = tmp_path / "bin"
    programs.mkdir()
    for folder in {Path(shutil.which(name)).parent.resolve() for name in ("git", "sh")}:
        for program in folder.iterdir():
            if program.name != "bwrap" and not os.path.lexists(programs / program.name):
                (programs / program.name).symlink_to(program)
    script = f"echo begun; cat {site.token_file}; base64 {site.token_file}; exit 1"
    with Watcher(tmp_path / "daemon", site, env={"PATH": str(programs)}) as watcher:
        number, _ = site.open_request(files={"build.sh": script})
        assert "install the package bubblewrap" in watcher.watch().comment(number, "trust")
        assert watcher.runs() == []
        watcher.watch(trust_branches=True).catch_up()
        site.push(number, 1, {"build.sh": script})
        assert watcher.comment(number, "begun\n***").count("***") == 2
        assert watcher.holds_token(TOKEN) == []


def test_a_branch_uses_tools_in_a_services_home_and_ends_its_own_server(tmp_path, site):
    need_program("bwrap")
    home = tmp_path / "daemon/state"
    (home / ".tool").mkdir(parents=True)
    steps = {
        "setup": "touch ~/.tool/cached; test ! -e ~/sweepd.db; sleep 600 & echo $! >pid",
        "teardown": "kill $(cat pid) && touch ~/.tool/ended",
    }
    with Watcher(tmp_path / "daemon", site, env={"HOME": str(home)}) as watcher:
        watcher.watch()
        lines = "".join(f"{name} = {toml(script)}\n" for name, script in steps.items())
        text = (watcher.sweeps / "bench.toml").read_text()
        watcher.kill()
        watcher.drop("bench", text.replace("[steps]\n", f"[steps]\n{lines}"))
        _, head = site.open_request()
        assert watcher.start().status(head)["state"] == "success"
        assert sorted(os.listdir(home / ".tool")) == ["cached", "ended"]


def test_a_remote_item_is_not_sent_the_token_and_its_log_never_shows_it(tmp_path, site):
    need_program("bwrap")
    with SshHost(tmp_path / "host", "lab") as host:
        config = f"executors.lab = {toml({'type': 'ssh', **config_for(tmp_path, host)})}"
        with Watcher(tmp_path / "daemon", site, config=config) as watcher:
            site.commit("main", 100, {"data": "plain"})
            number, _ = site.open_request(files={"build.sh": f"ln -sf {site.token_file} data"})
            watcher.watch(top='executor = "lab"\ninputs = ["built", "data"]')
            watcher.comment(number, "is a link to one of the daemon")

            (host.home / "found").write_text(TOKEN)
            run = watcher.run("script = 'cat /root/found'", executor="lab")
            assert watcher.item_log(run["id"]) == b"*" * len(TOKEN)


def test_a_branch_runs_its_own_code_though_the_working_tree_is_on_the_path(tmp_path, site):
    need_program("bwrap")
    site.commit("main", 100, {"bin/price": "#!/bin/sh\necho 100 >cost"})
    (site.commits.path / "bin/price").chmod(0o755)
    site.commit("main", 100)
    files = {"bin/price": "#!/bin/sh\necho 150 >cost", "build.sh": "price"}
    _, head = site.open_request(files=files)
    site.git("checkout", "--quiet", "main")
    env = {"PATH": f"{site.commits.path}/bin:{os.environ['PATH']}"}
    with Watcher(tmp_path / "daemon", site, env=env) as watcher:
        assert "cost +50.0%" in watcher.watch().status(head)["description"]
