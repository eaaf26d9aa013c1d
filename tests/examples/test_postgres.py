import re
from pathlib import Path

from tests.support.needs import need_program

# Fewer runs, and a bound that a busy machine keeps too.
SMALLER = {
    "trials = 8": "trials = 3",
    "leaders = 2": "leaders = 1",
    "leader_runs = 3": "leader_runs = 1",
    "max = 0.5": "max = 60",
}
# Each item also asks its server what it was started with.
READ_BACK = """psql -XAt -h "$(readlink cluster)" -p "$SWEEPD_DB_PORT" -c "
SELECT name || ' = ' || current_setting(name) FROM pg_settings WHERE source = 'command line'"
"""


def test_tuning_writes_the_settings_that_won_and_removes_its_cluster(example):
    need_program("pg_config")
    need_program("pgbench")
    daemon = example("postgres")
    text = (daemon.folder / "tune.toml").read_text()
    for old, new in SMALLER.items():
        assert old in text
        text = text.replace(old, new)
    daemon.write("tune.toml", text.replace("pgbench --no", f"{READ_BACK}pgbench --no"))

    assert daemon.json("run", "tune.toml")["counts"]["failed"] == 0
    (workload,) = daemon.get("/runs/1/results")["workloads"]
    defaults = {"shared_buffers_mb": 128, "commit_delay": 0, "synchronous_commit": "on"}
    assert workload["trials"] == 3
    assert workload["progress"][0]["params"] == defaults

    winner = workload["params"] | workload["best"]
    index = max(item["index"] for item in daemon.items(1) if item["params"] == winner)
    log = daemon.item_log(1, index).decode()
    (best,) = (each for each in workload["candidates"] if each["rank"] == 1)
    assert best["median"] == float(re.search(r"tps = (\S+)", log)[1])
    daemon.cli("outputs", 1, "kept")
    title, *written = (daemon.folder / "kept/teardown/scale=1/best.conf").read_text().splitlines()
    assert title == "# For 4 clients at scale 1"
    assert len(written) == 3 and set(written) <= set(log.splitlines())
    served = daemon.cli("logs", 1, "--stage", "db").stdout
    assert not Path(re.search(r'Unix socket "(.*)/', served)[1]).exists()
