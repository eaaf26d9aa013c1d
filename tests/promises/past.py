"""Uses a daemon in every way that leaves state behind."""

import sys

from tests.support.commits import SWEEP as COSTS
from tests.support.daemon import wait_for

CACHED = """
script = '''
echo "$n" >> ran
seq "$n"
echo "size=$n"
seq "$n" > "$SWEEPD_OUT/numbers.txt"
echo "{\\"n\\": $n}" > "$SWEEPD_OUT/output.json"
'''
cache = true
inputs = ["input.txt"]
outputs = ["numbers.txt", "output.json"]
matrix.n = [3, 200_000]
metrics.size = { regex = 'size=(\\S+)', better = "lower" }
steps = { setup = "echo set up", teardown = "echo torn down" }
"""
SCORED = """
script = 'echo "score=$((level * 10)) spare=$level"'
objective = "score"
metrics.score = { regex = 'score=(\\S+)', better = "lower" }
"""
TRACKED = """
script = 'echo "cost=$cost"'
repetitions = 3
matrix.file = ["a"]
env.cost = "${{ build }}"
metrics.cost = { regex = 'cost=\\d+-(\\d+)', better = "lower" }
"""
FIXABLE = "script = 'echo \"$n\" >> tried; test $n = 1 -o -e fixed'\nmatrix.n = [1, 2]"
ON_COMMITS = """
command = ["true"]
source = { git = "../repo", branch = "main" }
triggers = [{ type = "git", interval = "1s" }, { type = "cron", schedule = "0 0 29 2 *" }]
"""
ON_FILES = """
command = ["true"]
triggers = [{ type = "files", paths = ["../watched.txt"], settle = 0.1 }]
"""
WATCHED = {"on-commits": ON_COMMITS, "on-files": ON_FILES}
SERVER = """
import os, select, socket
listener = socket.create_server(("127.0.0.1", 0))
print(os.getpid(), listener.getsockname()[1], flush=True)
while os.path.exists(__file__):
    if select.select([listener], [], [], 0.2)[0]:
        with listener.accept()[0] as client:
            client.sendall(b"served\\n")
"""
# Each part of a live run notes that it began, and one of them then waits for the gate.
_WAIT = 'until [ -e "$home/gate" ]; do sleep 0.1; done'
IN_ITEMS = f"""
script = '''
echo "item $n" >> "$home/in-items"
echo before
[ "$n" -le 2 ] || {_WAIT}
read -r _ port < "$home/server"
cat built - < "/dev/tcp/127.0.0.1/$port" | tee "$SWEEPD_OUT/reply"
'''
outputs = ["reply"]
parallelism = 2
matrix.n = {{ range = [1, 6] }}
source = {{ git = "repo", branch = "main" }}
[steps]
setup = '''
echo setup >> "$home/in-items"
echo built > built
"{sys.executable}" -IS "$home/server.py" > "$home/server" &
until [ -s "$home/server" ]; do sleep 0.05; done
'''
teardown = 'echo teardown >> "$home/in-items"'
"""
TUNING = f"""
script = '''
echo "$SWEEPD_REPETITION $x" >> "$home/tuning"
[ "$SWEEPD_INDEX" != 3 ] || {_WAIT}
echo "cost=$x"
'''
parallelism = 2
metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower" }}
tune = {{ trials = 6, leaders = 1, leader_runs = 2, space.x = {{ min = 1, max = 99 }} }}
"""


def held_in(step):
    steps = {name: f'echo {name} >> "$home/in-{step}"' for name in ("setup", "teardown")}
    steps[step] += f"; echo before; {_WAIT}; echo after"
    lines = "".join(f"steps.{name} = '{text}'\n" for name, text in steps.items())
    return f"script = 'echo item >> \"$home/in-{step}\"'\n{lines}"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def end_runs(daemon, repository):
    """Returns their ids, by name."""
    good, *_, bad = repository.add(100, 100, 200, 200)
    daemon.write("input.txt", "read by the cached sweep")
    levels = f"{SCORED}candidates.level = [1, 2, 3]\n"
    runs = {
        "grid": daemon.submit(CACHED, "cached"),
        "race": daemon.submit(f"{levels}race.max_runs = 12", "race"),
        "tune": daemon.submit(
            f"{SCORED}[tune]\ntrials = 3\nleaders = 1\nleader_runs = 2\nspace.level = [1, 2, 3]",
            "tune",
        ),
        "compare": daemon.submit(COSTS, "costs", mode="compare", base=good, build=bad),
        "bisect": daemon.submit(COSTS, "costs", mode="bisect", base=good, build=bad),
        "reparsed": daemon.submit(levels, "reparsed"),
        "failed": daemon.submit(f"{FIXABLE}\nretry.failed = 1", "failed"),
        "failed setup": daemon.submit("command = ['true']\nsteps.setup = 'echo no; false'"),
    }
    for run in runs.values():
        daemon.wait(run)
    runs["hits"] = daemon.run(CACHED, "cached")["id"]
    daemon.write("fixed", "")
    runs["retry"] = daemon.wait(daemon.post(f"/runs/{runs['failed']}/retry")["id"])["id"]
    spare = "metrics.spare = { regex = 'spare=(\\S+)' }"
    daemon.post(
        f"/runs/{runs['reparsed']}/reparse", {"text": levels + spare, "path": "reparsed.toml"}
    )

    runs["cancelled"] = daemon.submit("script = 'echo >begun; sleep 600'", "cancelled")
    wait_for((daemon.folder / "begun").exists)
    daemon.post(f"/runs/{runs['cancelled']}/cancel")
    daemon.wait(runs["cancelled"])

    links = [{"name": "console", "uri": "https://ci.example/1"}]
    report(daemon, "ended", "running", logs=links, custom_info={"rack": 4})
    runs["external"] = report(daemon, "ended", "succeeded", output_data={"size": 1})["id"]
    runs["child"] = report(daemon, "child", "failed", parent=runs["external"])["id"]
    return runs


def report(daemon, key, phase, **fields):
    at = "2031-03-09T08:00:00Z" if phase == "running" else "2031-03-09T09:00:00Z"
    event = {"sweep": "elsewhere", "key": key, "phase": phase, "occurred_at": at}
    return daemon.post("/events", event | fields)


def make_history(daemon):
    """Imported builds, then measured ones. Of its two steps, the first is accepted."""
    costs = [100] * 10 + [200] * 10 + [400] * 8
    rows = [f"{n}-{cost},cost,{cost},a\n" for n, cost in enumerate(costs) for _ in range(3)]
    daemon.run(TRACKED, "tracked", build="28-400")
    text = "build,metric,value,file\n" + "".join(rows)
    daemon.post("/sweeps/tracked/import", {"text": text, "before": True})
    daemon.run(TRACKED, "tracked", build="29-400")
    wait_for(lambda: len(daemon.get("/sweeps/tracked/changes")) == 2, "the changes")
    daemon.post("/sweeps/tracked/accept", {"build": "10-200"})


def import_noisy_doubling(daemon):
    """The first release finds no change in so young and noisy a history. Later ones do."""
    costs = [37, 67, 64, 58, 41, 131, 99, 105, 94, 113, 82, 79, 75, 76, 86, 124, 80, 79, 80, 120]
    rows = "".join(f"b{at},cost,{cost}\n" for at, cost in enumerate(costs))
    daemon.post("/sweeps/young/import", {"text": f"build,metric,value\n{rows}"})
    return daemon.get("/sweeps/young/changes")


def watch_sweeps(daemon):
    """Returns once each has been fired by its trigger."""
    for name, text in WATCHED.items():
        daemon.drop(name, text)

    def has_looked():
        # An edit made before the trigger's first look is not a change.
        triggers = (each for sweep in daemon.get("/sweeps") for each in sweep["triggers"])
        return any(each["type"] == "files" and each["next_poll"] for each in triggers)

    wait_for(has_looked)
    # Written in place, the file could settle while still empty, and so fire twice.
    daemon.write("whole", "first").replace(daemon.folder / "watched.txt")
    for name in WATCHED:
        [run] = wait_for(lambda name=name: daemon.runs(sweep=name), name)
        daemon.wait(run["id"])


def begin_runs(daemon):
    """Returns their ids, once each is held where its name says."""
    daemon.write("server.py", SERVER)
    home = f"vars.home = '{daemon.folder}'\n"
    texts = {"in-items": IN_ITEMS, "in-setup": held_in("setup"), "in-teardown": held_in("teardown")}
    runs = {name: daemon.submit(home + text, name) for name, text in texts.items()}
    for name, last in (("in-setup", "setup"), ("in-teardown", "teardown")):
        wait_for(lambda name=name, last=last: last in lines_of(daemon.folder / name), name)

    def both_slots_wait():
        return {"item 3", "item 4"} <= set(lines_of(daemon.folder / "in-items"))

    wait_for(both_slots_wait, "the items")
    runs["tuning"] = daemon.submit(home + TUNING, "tuning")
    wait_for(lambda: len(lines_of(daemon.folder / "tuning")) == 4, "the trials")
    return runs
