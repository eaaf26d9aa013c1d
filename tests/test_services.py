"""Real servers on the local executor, on SSH hosts and on Slurm."""

import re
import socket
from pathlib import Path

import pytest

from sweepd.engine.runs.server_tasks import PORT_CLOSED
from tests.support.commits import Commits
from tests.support.daemon import PATIENCE_SECONDS, Daemon, executor_toml, wait_for
from tests.support.needs import need_program
from tests.support.slurm_cluster import SlurmCluster
from tests.support.ssh_host import SshHost, config_for

pytestmark = pytest.mark.xdist_group("services")

# It answers each line with what it was started with, and dies on "die".
SERVER = """
import os, socket, sys, time
time.sleep(0.3)
with socket.create_server(("127.0.0.1", int(os.environ["SWEEPD_PORT"]))) as server:
    print("serving", *sys.argv[1:], flush=True)
    while True:
        with server.accept()[0] as client:
            if client.recv(99).startswith(b"die"):
                print("out of cheese", flush=True)
                server.close()  # an exit may close the client's socket first
                os._exit(3)
            client.sendall(f"{' '.join(sys.argv[1:])} pid={os.getpid()}".encode())
"""
PYTHON = "/usr/bin/python3"  # the test hosts do not see the home folder
ASK = """
ask() { exec 7<>"/dev/tcp/$SWEEPD_DB_HOST/$SWEEPD_DB_PORT"; echo "$1" >&7; cat <&7; }
echo "port=$SWEEPD_DB_PORT"
"""


def sweep(script, keys="", says="ok", service=""):
    return (
        f"script = '''{ASK}{script}'''\n{keys}\n"
        f"[services.db]\nscript = '''exec {need_program(PYTHON)} -ISc \"$SERVER\" {says}'''\n"
        f"env.SERVER = '''{SERVER}'''\n{service}"
    )


def serve(folder, config="", is_clean=lambda: True):
    with Daemon(folder / "daemon", config).start() as daemon:
        daemon.is_clean = is_clean
        yield daemon


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("local"), executor_toml("it", "local"))


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    with SshHost(folder / "one", "one") as one, SshHost(folder / "two", "two") as two:
        config = executor_toml("it", "ssh", **config_for(folder, one, two))
        yield from serve(folder, config, lambda: not one.leftovers() + two.leftovers())


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with SlurmCluster() as cluster:
        config = executor_toml("it", "slurm", **cluster.config(folder / "shared"))
        yield from serve(folder, config, lambda: not cluster.leftovers(folder / "shared"))


@pytest.fixture(params=["local", "ssh", "slurm"])
def daemon(request):
    daemon = request.getfixturevalue(request.param)
    yield daemon
    wait_for(daemon.is_clean, "the backend to be clean")


def starts(daemon, run, service="db"):
    return daemon.get(f"/runs/{run}/items", stage=service)


def logs(daemon, run):
    return [daemon.item_log(run, item["index"]).decode() for item in daemon.items(run)]


def hosts(items):
    return {attempt["host"] for item in items for attempt in item["attempts"]}


def is_listening(log):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", int(re.search(r"port=(\d+)", log)[1]))) == 0


def test_a_server_outlives_the_daemon_and_is_started_again_when_it_dies(daemon):
    keys = "matrix.word = ['slow', 'again', 'die', 'after']\nparallelism = 1"
    # The first item lasts until the test hangs up on it. No folder is common to all the hosts.
    with socket.create_server(("127.0.0.1", 0)) as gate:
        gate.settimeout(PATIENCE_SECONDS)
        hold = f"cat </dev/tcp/127.0.0.1/{gate.getsockname()[1]}"
        script = f'ask "$word"; [ "$word" != slow ] || {hold}'
        run = daemon.submit(sweep(script, keys), executor="it")
        with gate.accept()[0]:
            daemon.restart()
    assert daemon.wait(run)["counts"]["failed"] == 1
    slow, again, _, after = logs(daemon, run)
    assert slow == again != after and "ok pid=" in after
    victim = daemon.items(run)[2]
    assert victim["reason"] == "service db died: exit code 3: out of cheese"
    assert [start["phase"] for start in starts(daemon, run)] == ["failed", "succeeded"]
    assert len(hosts([*daemon.items(run)[:3], starts(daemon, run)[0]])) == 1
    printed = daemon.cli("logs", run, "--stage", "db").stdout
    assert printed.count("serving ok") == 2 and "out of cheese" in printed
    assert not is_listening(after)
    assert "db is a service" in daemon.cli("shell", run, 0, "--stage", "db", status=None).stderr


def test_a_comparison_asks_each_build_s_own_server(daemon):
    """On Slurm the two servers would fill their node, so they have to take turns."""
    base, head = Commits(daemon.folder).add(10, 20)
    keys = """
        source.git = "repo"
        steps.on = "executor"
        steps.build = 'cp cost "$SWEEPD_BUILT"'
        metrics.cost = { regex = 'cost=(\\d+)', better = "lower" }
        compare.max_pairs = 2
    """
    text = sweep("ask hello", keys, says='"cost=$(cat "$SWEEPD_BUILT/cost")"')
    run = daemon.run(text, executor="it", mode="compare", base=base, build=head)["id"]
    items = daemon.items(run)
    costs = {(i["build"], m["value"]) for i in items for m in i["metrics"] if m["name"] == "cost"}
    assert costs == {(base, 10), (head, 20)} and {i["phase"] for i in items} == {"succeeded"}


@pytest.mark.parametrize("name", ["local", "ssh"])
def test_a_server_is_dead_though_a_child_of_it_is_slow_to_end(request, name):
    daemon = request.getfixturevalue(name)
    text = sweep("ask die", "grace = 3").replace("'''exec", "'''trap '' TERM; sleep 60 & exec")
    assert "service db died" in daemon.run(text, executor="it")["reason"]


@pytest.mark.parametrize("name", ["local", "ssh"])
def test_a_server_is_dead_though_its_script_runs_on(request, name):
    daemon = request.getfixturevalue(name)
    text = sweep("ask die", says="ok & sleep 600").replace("'''exec", "'''")
    reason = daemon.run(text, executor="it")["reason"]
    assert "service db died, though its script ran on: out of cheese" in reason


@pytest.mark.parametrize("name", ["local", "ssh"])
def test_an_item_sees_its_server_s_death_before_anything_reports_it(request, name):
    """The item stops the server's wrapper, as a busy host might, until its own `after`."""
    daemon = request.getfixturevalue(name)
    after = """steps.after = 'kill -CONT "$(cat "$TMPDIR/wrapper")"'"""
    script = 'ask hello | cut -d" " -f1 >"$TMPDIR/wrapper"; kill -STOP "$(cat "$TMPDIR/wrapper")"'
    record = daemon.run(sweep(f"{script}; ask die", after, says="$PPID"), executor="it")
    assert "service db died: exit code 3" in record["reason"]
    assert PORT_CLOSED in logs(daemon, record["id"])[0]


@pytest.mark.parametrize("name", ["local", "ssh"])
def test_of_many_quick_items_only_the_one_that_kills_the_server_fails(request, name):
    daemon = request.getfixturevalue(name)
    script = 'if [ "$n" = 15 ]; then ask die; else ask hello; fi || true'
    text = sweep(script, "matrix.n.range = [1, 17]\nparallelism = 1")
    run = daemon.run(text, executor="it")["id"]
    assert [item["params"] for item in daemon.items(run) if item["phase"] != "succeeded"] == [
        {"n": 15}
    ]
    assert sum("ok pid=" in log for log in logs(daemon, run)) == 16


def test_a_server_gets_the_files_of_an_earlier_stage(daemon):
    keys = """
        needs = ["make"]
        matrix = { size = [1, 2], n = [1] }
        [stages.make]
        script = 'echo "rows=$size" > "$SWEEPD_OUT/data"'
        matrix.size = [1, 2]
        outputs = ["data"]
    """
    text = sweep("ask hello", keys, '"$(cat "$SWEEPD_IN/make/data")"', "for = ['size']")
    run = daemon.run(text, executor="it")["id"]
    items = daemon.get(f"/runs/{run}/items", stage="main")
    logged = [daemon.item_log(run, item["index"]).decode() for item in items]
    assert [re.findall(r"rows=(\d)", log) for log in logged] == [["1"], ["2"]]


@pytest.mark.parametrize("name", ["ssh", "slurm"])
def test_a_service_that_is_apart_runs_on_another_host(request, name):
    daemon = request.getfixturevalue(name)
    text = sweep("ask hello", "matrix.n = [1, 2, 3]", service="apart = true")
    record = daemon.run(text, executor="it")
    assert record["phase"] == "succeeded" and not record["warnings"]
    assert hosts(daemon.items(record["id"])).isdisjoint(hosts(starts(daemon, record["id"])))


def test_a_server_that_fills_its_slurm_node_fails_the_run_instead_of_hanging(slurm):
    record = slurm.run(sweep("ask hello", service="resources.cpu = 2"), executor="it")
    assert "has no room for a job beside its services" in record["reason"]


def test_a_port_that_another_program_has_is_never_taken_for_the_server(local):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        record = local.run(sweep("true", service=f"port = {port}"))
    assert f"port {port} is taken by another program" in record["reason"]
    assert local.items(record["id"])[0]["attempts"] == []


def test_items_wait_for_ready_and_its_complaint_is_logged(local):
    service = """
        [services.db]
        script = 'sleep 0.5; echo "$SWEEPD_PORT" > loaded; exec sleep 600'
        ready = 'grep . "$FILE"'
    """
    script = """script = '[ "$(cat loaded)" = "$SWEEPD_DB_PORT" ]'"""
    assert local.run(f"{script}{service}env.FILE = 'loaded'")["phase"] == "succeeded"
    reason = local.run(f"{script}{service}env.FILE = 'never'\nready_timeout = 1")["reason"]
    assert "not ready within 1 s (ready_timeout)" in reason
    # On a busy host, a short limit may be over before the first try.
    run = local.submit(f"{script}{service}env.FILE = 'never'")
    complaint = "[sweepd: ready: grep: never: No such file"
    wait_for(lambda: complaint in local.cli("logs", run, "--stage", "db", status=None).stdout)
    local.post(f"/runs/{run}/cancel")
    local.wait(run)


def test_an_edit_to_a_file_that_only_the_service_names_is_a_cache_miss(local):
    text = sweep("ask hello", "cache = true\ninputs = ['data']", says='"$(cat server.conf)"')
    local.write("data", "")
    for setting, cached in [("slow", 0), ("slow", 1), ("quick", 0)]:
        local.write("server.conf", setting)
        record = local.run(text, "cached")
        assert record["counts"]["cached"] == cached and setting in logs(local, record["id"])[0]


def test_results_from_a_server_that_read_a_file_before_its_edit_are_not_cached(local):
    keys = """
        cache = true
        needs = ["gate"]
        matrix.n = [1, 2]
        [stages.gate]
        script = 'until [ "$n" = 1 ] || [ -e "$GATE" ]; do sleep 0.05; done'
        matrix.n = [1, 2]
    """
    gate = local.folder.parent / "gate"
    text = sweep("ask hello", f"env.GATE = '{gate}'{keys}cache = false", '"$(cat live.conf)"')
    local.write("live.conf", "old")
    run = local.submit(text, "edited")
    wait_for(lambda: local.get(f"/runs/{run}")["counts"]["succeeded"] == 2, "the first item")
    local.write("live.conf", "new")
    gate.touch()
    local.wait(run)
    again = local.run(text, "edited")["id"]
    assert all("new pid" in local.item_log(again, index).decode() for index in (0, 1))


def test_the_guide_s_example_runs(local):
    need_program("curl")
    guide = (Path(__file__).parents[1] / "docs/services.md").read_text()
    run = local.run(re.search(r"```toml\n(.*?)```", guide, re.S)[1])["id"]
    assert len(starts(local, run, "web")) == 2
    for item, log in zip(local.items(run), logs(local, run), strict=True):
        assert log.count(f"{item['params']['protocol']} 200 OK") == 5
