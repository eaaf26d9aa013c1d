import json

from tests.support.daemon import Daemon
from tests.support.needs import need_program
from tests.support.ssh_host import config_for

WORK = """
executor = "lab"
discard_output = true
script = 'awk "BEGIN { for (i = 0; i < $SWEEPD_BUILD; i++) s += i; print s }"'
"""


def test_a_host_runs_duets_and_counts_instructions(one, tmp_path):
    need_program("valgrind")
    keys = "".join(f"{k} = {json.dumps(v)}\n" for k, v in config_for(tmp_path, one).items())
    with Daemon(tmp_path / "daemon", f"[executors.lab]\ntype = 'ssh'\n{keys}").start() as daemon:
        sweep = daemon.write("w.toml", WORK)
        answer = daemon.json("compare", sweep, 1, 1000000, "--duet", status=3)
        assert [entry["metric"] for entry in answer["comparisons"]] == ["cpu_time"]
        assert daemon.item_log(answer["run"]) == b""
        run = daemon.run(WORK + "objective = 'instructions'", build="1")
        assert "instructions" in {each["name"] for each in daemon.items(run["id"])[0]["metrics"]}
