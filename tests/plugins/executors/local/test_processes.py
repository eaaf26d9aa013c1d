"""The local executor under a real daemon: what the contract suite cannot ask of every backend."""

from types import SimpleNamespace

import pytest

from sweepd_plugins.executors.supervisor import processes
from tests.support.daemon import Daemon, is_alive, wait_for
from tests.support.live_folder import files_holding

STUBBORN = """
    script = '''
    trap "" TERM
    (setsid sleep 99 & echo $! >> pids)
    env -i setsid sleep 99 & echo $! >> pids
    sleep 99 & echo $! $$ >> pids
    echo started
    wait
    '''
    grace = "200ms"
"""


@pytest.mark.parametrize("limit", ["timeout = 3", "idle_timeout = 3", ""])
def test_timeouts_and_cancel_end_the_whole_tree(daemon, limit):
    run = daemon.submit(STUBBORN + limit)
    if not limit:
        wait_for(lambda: daemon.items(run) and daemon.item_log(run) == b"started\n")
        daemon.post(f"/runs/{run}/cancel")
    daemon.wait(run)
    assert daemon.items(run)[0]["attempts"][0]["outcome"] == ("timed_out" if limit else "cancelled")
    assert [is_alive(pid) for pid in (daemon.folder / "pids").read_text().split()] == [False] * 4


def test_a_timeout_stands_though_the_item_exits_0_on_term(daemon):
    run = daemon.run("script = 'trap \"echo bye; exit 0\" TERM; sleep 99 & wait'\ntimeout = 2")
    assert daemon.items(run["id"])[0]["attempts"][0]["outcome"] == "timed_out"
    assert daemon.item_log(run["id"]) == b"bye\n"


def test_parents_are_signalled_before_their_children_whatever_their_ids(monkeypatch):
    # Process 16 has left the session, and process 2 is a stranger.
    table = [(2, 1, 2, 0), (8, 31, 31, 2), (16, 8, 16, 2), (24, 16, 31, 3), (31, 1, 31, 1)]
    everyone = [
        SimpleNamespace(
            pid=pid, parent=parent, session=session, started=at, has_mark=lambda _: False
        )
        for pid, parent, session, at in table
    ]
    monkeypatch.setattr(processes, "live_processes", lambda: everyone)
    monkeypatch.setattr(processes, "os", SimpleNamespace(getpid=lambda: 1))
    assert processes.family("mark", [31]) == [31, 8, 16, 24]


def test_what_an_item_leaves_behind_neither_holds_it_up_nor_survives(daemon):
    run = daemon.run("script = 'sleep 999 & echo $! > pid; echo hi > >(sleep .05; cat)'")
    assert daemon.item_log(run["id"]) == b"hi\n"
    assert not is_alive((daemon.folder / "pid").read_text())


def test_a_straggler_cannot_write_into_a_later_items_outputs(daemon):
    run = daemon.run("""
        script = '''
        late="sleep .1; echo 1 > $SWEEPD_OUT/output.json"
        if [ $n = 10 ]; then env -i setsid -f sh -c "$late" &> /dev/null; fi
        [ $n -le 10 ] || sleep .05
        '''
        parallelism = 1
        matrix.n.range = [0, 25]
    """)
    assert [item["output"] for item in daemon.items(run["id"])[11:]] == [None] * 15


def test_a_pipe_in_place_of_an_items_folder_does_not_end_the_supervisor(daemon):
    script = 'rmdir "$TMPDIR" "$SWEEPD_OUT"; mkfifo "$TMPDIR" "$SWEEPD_OUT"'
    run = daemon.run(f"script = '{script}'\nrepetitions = 2\nretry.infra_failed = 0")
    assert run["phase"] == "succeeded"


def test_endless_output_is_capped_and_marked(daemon):
    run = daemon.run("command = ['yes']\nlog_limit = '100kB'\ntimeout = 1")
    log = daemon.item_log(run["id"])
    assert log[:100_000] == b"y\n" * 50_000
    assert log[100_000:].startswith(b"\n[sweepd: log truncated") and len(log) < 100_100


def test_a_missing_program_is_named(daemon):
    attempt = daemon.items(daemon.run("command = ['no-such-tool']")["id"])[0]["attempts"][0]
    assert (attempt["outcome"], attempt["exit_code"]) == ("failed", 127)
    assert "no-such-tool: not found in PATH" in attempt["reason"]


def test_values_arrive_as_written_and_only_a_little_environment_does(tmp_path):
    with Daemon(tmp_path, env={"PRIVATE": "x", "LANG": "C.UTF-8"}) as daemon:
        sweep = r"""
            command = ["sh", "-c", 'echo "$1|$v|${PRIVATE-}|$LANG"', "-", "${{ v }}"]
            matrix.v = [3.10, "007", true, "it's $5 `x` ${{ v }} é"]
        """
        daemon.cli("run", daemon.write("s.toml", sweep))
        values = ["3.10", "007", "true", "it's $5 `x` ${{ v }} é"]
        assert daemon.cli("logs", "last").stdout == "".join(f"{v}|{v}||C.UTF-8\n" for v in values)


def test_a_secret_reaches_the_item_and_is_stored_nowhere(tmp_path_factory):
    secret = tmp_path_factory.mktemp("secret") / "db"
    secret.write_text("hunter2-hunter3\n")
    config = f"executors.local.secrets.db.file = '{secret}'"
    with Daemon(tmp_path_factory.mktemp("daemon"), config).start() as daemon:
        run = daemon.run(
            """
            script = '''
            echo rotated > "$secret_file"
            printf %s "${PW:0:4}"; sleep .1; echo "${PW:4} ${#PW}"
            echo "\\"$PW\\"" > "$SWEEPD_OUT/output.json"
            '''
            secrets.PW = "db"
            steps.setup = 'echo "$PW"'
            vars.secret_file = ""
        """,
            set={"secret_file": str(secret)},
        )
        assert (daemon.item_log(run["id"]), run["output_data"]) == (b"*** 15\n", ["***"])
        assert daemon.get(f"/runs/{run['id']}/steps/setup/log") == b"***\n"
        assert files_holding(daemon.state, "hunter2") == []


def test_cpus_pins_the_item(daemon):
    run = daemon.run("command = ['grep', 'Cpus_allowed_list', '/proc/self/status']\nlocal.cpus = 0")
    assert daemon.item_log(run["id"]).split()[1] == b"0"
