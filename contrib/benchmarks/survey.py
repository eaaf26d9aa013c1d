"""Times every command, route, page and client call, beside the plain tool for the least of its job.

Each row runs on a small input and on a large one, which is about ten times the usual size. The
exit status is 1 if a row fails, or if a command, route or client call has no row.
"""

import argparse
import compileall
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from starlette.routing import compile_path

import sweepd
import sweepd_plugins
from contrib.benchmarks.process_usage import cpu_seconds, peak_megabytes
from sweepd.cli.main import sweepd as commands
from sweepd.client import Client, Run
from sweepd.client._socket import ask_daemon
from sweepd.web import app, pages
from tests.support import listed_harness

# Each is a variable of the rows' scripts, with its small and its large value.
SIZES = {
    "NOOPS": (1, 20_000),
    "ITEMS": (2, 5000),
    "STAGED": (1, 1000),
    "RUNS": (2, 1000),
    "HUGE": (2, 1_000_000),
    "INPUTS": (1, 20_000),
    "BUILDS": (2, 50),
    "COMMITS": (3, 20),
    "BENCHMARKS": (1, 200),
    "POINTS": (20, 1000),
    "LINES": (1, 500_000),
}
COST = r"""metrics.cost = {{ regex = 'cost=(\d+)', better = "lower" }}"""
STAGE = """script = ': > "$SWEEPD_OUT/done"'\noutputs = ["done"]\nmatrix.n.range = [1, {STAGED}]"""
BUILD = """echo built; echo 1 > "$SWEEPD_OUT/made"; cp cost "$SWEEPD_BUILT" """
# Each is written to NAME/NAME.toml, since the rest of its folder is part of a cache key.
SWEEPS = {
    "one": 'command = ["/bin/true"]',
    "noop": 'command = ["/bin/true"]\ncache = true\nmatrix.n.range = [1, {NOOPS}]',
    "huge": 'command = ["sleep", "60"]\nmatrix.n.range = [1, {HUGE}]',
    "batch": f"""script = 'echo cost=$n; echo $n > "$SWEEPD_OUT/out"'\noutputs = ["out"]
        cache = true\nmatrix.n.range = [1, {{ITEMS}}]\n{COST}""",
    "stages": f"""cache = true\n[stages.a]\n{STAGE}\n[stages.b]\nneeds = ["a"]\n{STAGE}
        [stages.c]\nneeds = ["b"]\n{STAGE}""",
    "inputs": 'command = ["true"]\ncache = true\ninputs = ["data"]\nmatrix.n.range = [1, 50]',
    "builds": """command = ["true"]\nmatrix.n.range = [1, {BUILDS}]
        steps = {{ build = 'touch "$SWEEPD_BUILT/$n"', build_for = ["n"] }}""",
    "bench": f"""script = 'echo cost=$(cat "$SWEEPD_BUILT/cost")'\n{COST}
        source = {{{{ git = "../repo", branch = "main" }}}}\nsteps.build = '{BUILD}'""",
    "suite": 'source.git = "../repo"\nsuite = {{ harness = "listed", paths = ["suite"] }}',
    "work": 'command = ["python", "-Sc", "for _ in range(5_000_000): pass"]',
}
FUNCTIONS = r"""
id() { python -Sc 'import json, sys; print(json.load(sys.stdin)["id"])'; }
finished() { it=$(sweepd "$@" --detach); sweepd wait "$it" >&2; echo "$it"; }
judged() { sweepd "$@" || [[ $? = [34] ]]; }
db() { sqlite3 -readonly -json state/sweepd.db "$1"; }
get() { curl -fsS --unix-socket state/sweepd.sock "http://localhost$1" "${@:2}"; }
post() { get "$1" -H 'Content-Type: application/json' --data-binary "${2:-{\}}"; }
body() { python -Sc 'import json, sys; path = sys.argv[1]
print(json.dumps({"text": open(path).read(), "path": path})[:-1] + sys.argv[2] + "}")' \
    "$PWD/$1" "${2:-}" > body.json; }
spawn() { seq "$1" | xargs -P2 -n1 /bin/true; }
shells() { seq "$1" | xargs -P2 -n1 bash -c 'echo "$0" > "scratch/$0"'; }
checkouts() { for commit in $(git -C repo rev-list -"$1" main); do
    git -C repo archive "$commit" | tar -xC scratch; bash -c 'cat scratch/cost'; done; }
"""
# A script that names one of these has it made first, untimed. Its value is what it prints.
FIXTURES = {
    "one": "finished run one/one.toml",
    "batch": "finished run batch/batch.toml",
    "built": ": $repo; finished run bench/bench.toml --build main",
    "profiled": "sweepd profile work/work.toml --max-time 1 >&2; sweepd show last --json | id",
    "files": "sweepd outputs $batch files >&2; echo files",
    "repo": r"""git init -qb main repo; cd repo; seq -f 'bench_%g	0.001' $BENCHMARKS > suite
        for n in $(seq 0 $COMMITS); do
            echo $((n > COMMITS / 2 ? 200 : 100)) > cost; echo $n > number; git add .
            git -c user.name=survey -c user.email=survey@example.org commit -qm "Commit $n"
        done; echo repo""",
    "data": """mkdir inputs/data; cd inputs/data; seq $INPUTS | split -l1 -a5
        sleep 2; echo inputs/data""",  # a file that was just written is hashed at every look
    "csv": """awk -v n=$POINTS 'BEGIN { print "build,metric,value,better"
        for (b = 0; b < n; b++) for (m = 0; m < 20; m++)
            print "b" b ",m" m "," 100 + rand() + 20 * (b >= n - 10) ",lower" }' > old.csv
        echo old.csv""",
    "old": "sweepd import old $csv >&2; sweepd changes old >&2; echo old",
    "log": """{ seq -f '[INFO] line %g of other output' $LINES
        printf 'BenchmarkSort-2\\t1000\\t1234 ns/op\\n'; } > go.log; echo go.log""",
    "project": r"""git init -q project; for n in $(seq $BENCHMARKS); do
        printf 'def test_it(benchmark):\n    benchmark(int)\n' > project/test_$n.py; done
        git -C project add .; echo project""",
}


class Row(NamedTuple):
    name: str
    ours: str | Callable[[Run], object]
    """A script for bash, or a client call on the run `$batch`."""
    plain: str
    target: float | None = None
    """The highest ratio to the plain tool that is wanted, on the large input."""
    before: str = ""
    """An untimed script, whose output is `$it`."""
    repeats: int = 3


def work(name, ours, plain, target=None, before=""):
    """A row that is timed once, because it is slow or would find its work done."""
    return Row(name, ours, plain, target, before, repeats=1)


def read(path, plain):
    return Row(f"GET {path}", f'get "{path}"', plain)


def write(path, body="", plain=None, before=""):
    return work(f"POST {path}", f'post "{path}" {body}', plain or COMMIT, before=before)


PYTHON = "python -c 'import click'"
DAEMON = "python -c 'from pydantic import BaseModel; import uvicorn, starlette.applications, click'"
COMMIT = "sqlite3 scratch/plain.db 'CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)'"
RUNS = "db 'SELECT record FROM runs ORDER BY id DESC LIMIT 100'"
RECORD = 'db "SELECT record FROM runs WHERE id = $batch"'
ITEMS = 'db "SELECT idx, params, state, metrics FROM items WHERE run = $batch"'
PAGE = 'db "SELECT idx, params, state, metrics FROM items WHERE run = $batch LIMIT 1000"'
FILES = 'db "SELECT idx, name, data FROM files WHERE run = $batch"'
SERIES = "awk -F, '{ sum[$2] += $3 } END { for (m in sum) print m, sum[m] }' $csv"
COPY = "cp -r $files scratch/plain"
BACKUP = "db '.backup scratch/copy.db'"
ONE_ITEM = "sweepd run one/one.toml"
START_HUGE = "sweepd run huge/huge.toml --detach; sleep $((HUGE > 2 ? 2 : 0))"
API, BATCH, BUILT = "/api/v1", "/api/v1/runs/$batch", "/api/v1/runs/$built"
EVENT = '{"sweep": "ci", "key": "1", "phase": "running", "occurred_at": "2030-01-01T00:00:00Z"}'

ROWS = [
    work("run: no-op items", "sweepd run noop/noop.toml", "spawn $NOOPS", 1.1),
    Row(
        "run: the same, cached",
        "sweepd run noop/noop.toml",
        "spawn $NOOPS",
        0.04,
        before="sweepd run noop/noop.toml",
    ),
    Row("run: no daemon yet", ONE_ITEM, DAEMON, 3, before="sweepd stop"),
    work("run: logs and outputs", "sweepd run batch/batch.toml", "shells $ITEMS"),
    work("run: three stages", "sweepd run stages/stages.toml", "shells $((3 * STAGED))"),
    Row(
        "run: the stages, cached",
        "sweepd run stages/stages.toml",
        "shells $((3 * STAGED))",
        before="sweepd run stages/stages.toml",
    ),
    work(
        "run: shared inputs",
        ": $data; sweepd run inputs/inputs.toml",
        "find $data -type f -exec sha256sum {} +",
    ),
    work("run: build_for", "sweepd run builds/builds.toml", "shells $BUILDS"),
    work(
        "run: a backfill",
        ": $repo; sweepd run bench/bench.toml --builds main~$COMMITS..main",
        "checkouts $COMMITS",
    ),
    work("each", "seq $ITEMS | sweepd each /bin/echo", "seq $ITEMS | xargs -P2 -n1 /bin/echo"),
    Row(
        "time",
        "sweepd time --runs $RUNS 'sleep 0.0005' 'sleep 0.0006'",
        "hyperfine -N --runs $RUNS 'sleep 0.0005' 'sleep 0.0006'",
        1.15,
        before="sweepd time --runs 6 true true",
        repeats=1,
    ),
    work("compare", ": $repo; judged compare bench/bench.toml main~$COMMITS main", "checkouts 2"),
    work(
        "compare: kept builds",
        "judged compare bench/bench.toml main~$COMMITS main",
        "spawn 20",
        before=": $repo; judged compare bench/bench.toml main~$COMMITS main",
    ),
    work(
        "compare: a suite",
        ": $repo; judged compare suite/suite.toml main~ main",
        "spawn $((2 * BENCHMARKS))",
    ),
    work(
        "bisect",
        ": $repo; sweepd bisect bench/bench.toml main~$COMMITS main",
        "cd repo; git bisect start --no-checkout main main~$COMMITS; git bisect run "
        "sh -c 'git show BISECT_HEAD:cost | grep 100'; git bisect reset",
    ),
    work("noise", "sweepd noise one/one.toml --max-time 3", "sleep 3"),
    work("profile", "sweepd profile work/work.toml --max-time 1", "sleep 1"),
    Row("stacks", "sweepd stacks $profiled", RECORD),
    Row("init", "cd $project; sweepd init; rm sweepd.toml", "git -C $project grep benchmark"),
    Row("plan", "sweepd plan batch/batch.toml", ITEMS),
    Row("wait", "sweepd wait $batch", RECORD),
    work("cancel", "sweepd cancel $it", ONE_ITEM, 10, before=START_HUGE),
    work("retry", "sweepd retry $batch", ITEMS),
    work("shell", "sweepd shell $built 0 -- true", "checkouts 1"),
    Row("list", "sweepd list --json", RUNS),
    Row("show", "sweepd show $batch", RECORD),
    Row("events", "sweepd events $batch", RECORD),
    Row("results", "sweepd results $batch --format csv", ITEMS),
    Row("items", "sweepd items $batch", ITEMS),
    Row("logs", "sweepd logs $batch", FILES),
    work("outputs", "sweepd outputs $batch scratch/ours", COPY, 5),
    Row("report", "sweepd report $batch scratch/report.html", ITEMS),
    work("export", "sweepd export scratch/export.db --sweep batch", ITEMS, before=": $batch"),
    Row(
        "parse",
        "sweepd parse go-bench $log",
        "python -c \"for line in open('$log'): pass\"",
        10,
    ),
    work(
        "reparse",
        "sweepd reparse $batch scratch/batch.toml",
        FILES,
        before="sed s/metrics.cost/metrics.size/ batch/batch.toml > scratch/batch.toml",
    ),
    work("import", "sweepd import new $csv; sweepd changes new", SERIES),
    work(
        "import: one more build",
        "sweepd import $old scratch/more.csv; sweepd changes $old",
        SERIES,
        before="{ head -1 $csv; tail -20 $csv | sed 's/^b[0-9]*/more/'; } > scratch/more.csv",
    ),
    Row("history", "sweepd history $old --json", SERIES),
    Row("changes", "sweepd changes $old", SERIES),
    work("accept", "sweepd accept $old b$((POINTS - 10))", COMMIT),
    Row("check", "sweepd check batch/batch.toml", DAEMON),
    work("doctor", "sweepd doctor local", ONE_ITEM),
    Row("status", "sweepd status", PYTHON),
    Row("plugins", "sweepd plugins", PYTHON),
    Row("schema", "sweepd schema", DAEMON, repeats=1),
    Row("completion", "sweepd completion bash", PYTHON),
    *(
        read(path, plain)
        for plain, paths in {
            RUNS: [f"{API}/runs", f"{API}/sweeps", f"{API}/export", "/", "/metrics"],
            RECORD: [
                *(BATCH, f"{BATCH}/events", f"{BUILT}/steps", f"{BATCH}/items/1/script"),
                *(f"{API}/{name}" for name in ("daemon", "status", "plugins", "openapi.json")),
                "/healthz",
                *(
                    f"{prefix}/runs/{path}"
                    for prefix in (API, "")
                    for path in (
                        *("$batch/items/1", "$batch/items/1/log", "$batch/items/1/outputs/out"),
                        *("$built/steps/build/log", "$built/steps/build/outputs/made"),
                        "$profiled/stacks",
                    )
                ),
                "/runs/$built/steps/build",
            ],
            PAGE: [
                *(f"{BATCH}/{name}" for name in ("items", "logs", "outputs", "export")),
                f"{API}/sweeps/$old/export",
            ],
            ITEMS: [
                *(f"{BATCH}/{name}" for name in ("results", "failures", "junit", "report")),
                "/runs/$batch",
            ],
            SERIES: [f"{API}/sweeps/$old/history", f"{API}/sweeps/$old/changes", "/sweeps/$old"],
        }.items()
        for path in paths
    ),
    write(f"{API}/runs", "@body.json", before="body one/one.toml"),
    write(f"{API}/plan", "@body.json", ITEMS, before="body batch/batch.toml"),
    write(f"{API}/runs/$one/cancel"),
    write(f"{API}/runs/$one/retry"),
    write(f"{BATCH}/reparse", "@body.json", FILES, before="body batch/batch.toml"),
    write(
        f"{API}/backfills",
        "@body.json",
        "git -C $repo rev-list main",
        before=""": $built; body bench/bench.toml ', "builds": "main~..main"'""",
    ),
    write(f"{API}/sweeps/posted/import", "@body.json", SERIES, before="body $csv"),
    write(
        f"{API}/sweeps/posted/accept",
        r'"{\"build\": \"b$((POINTS - 10))\"}"',
        before="sweepd import posted $csv; sweepd changes posted",
    ),
    write(f"{API}/sweeps/posted/forget", before="sweepd import posted $csv"),
    write(f"{API}/events", f"'{EVENT}'"),
    write(f"{API}/gc"),
    write(f"{API}/backup", plain=BACKUP),
    Row("client: run, wait", lambda run: Client().run("one/one.toml").wait(), ONE_ITEM),
    Row("client: record, phase", lambda run: (run.record(), run.phase), RECORD),
    Row("client: items", lambda run: list(run.items()), ITEMS),
    Row("client: results", Run.results, ITEMS),
    work("client: outputs", lambda run: run.outputs("scratch/client"), COPY),
    Row("client: cancel", Run.cancel, RECORD),
    work("backup", "sweepd backup scratch/backup.db", BACKUP),
    work("gc", "sweepd gc --max-age 1s --keep-runs 0", FILES),
    work("forget", ": $batch; sweepd forget batch", ITEMS),
    work("stop", "sweepd stop", PYTHON, before="sweepd list"),
    work(
        "serve",
        f"sweepd serve & until get /healthz; do sleep 0.02; kill -0 $!; done; "
        f"post {API}/daemon/stop; wait",
        DAEMON,
        before="sweepd stop",
    ),
]
WITHOUT_ROWS = {
    f"POST {API}/runs/{{id}}/items/{{index}}/shell": "the row `shell` calls it",
    f"GET {API}/runs/{{id}}/shell": "the row `shell` calls it",
    f"POST {API}/daemon/stop": "the rows `stop` and `serve` call it",
    f"POST {API}/forges/check": "the forge takes the time",
    f"POST {API}/progress/{{batch}}/{{position}}": "only a remote task has its token",
    f"POST {API}/executors/{{name}}/notify": "only a remote backend sends it",
}


def lacking_rows() -> Iterator[str]:
    names = [row.name for row in ROWS]
    for command in commands.list_commands(None):
        if not any(name.partition(":")[0] == command for name in names):
            yield f"sweepd {command}"
    for endpoint in [*app.API_ENDPOINTS, *pages.ENDPOINTS]:
        route, pattern = f"{endpoint.method} {endpoint.path}", compile_path(endpoint.path)[0]
        paths = (name.removeprefix(f"{endpoint.method} ") for name in names)
        if route not in WITHOUT_ROWS and not any(map(pattern.match, paths)):
            yield route
    calls = {word for name in names if name.startswith("client:") for word in re.split(r"\W", name)}
    yield from (f"client: {n}" for n in {*dir(Client), *dir(Run)} - calls if n[0] != "_")


class Timing(NamedTuple):
    ours: float
    plain: float
    daemon_cpu: float
    daemon_megabytes: float


class Bench:
    """A folder with a daemon of its own, and the inputs of one size."""

    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        self._folder, self._plain_seconds = folder, {}
        for name, text in SWEEPS.items():
            (folder / name).mkdir()
            (folder / name / f"{name}.toml").write_text(text.format(**sizes))
        (folder / "scratch").mkdir()
        (folder / "config.toml").write_text("executors.local.slots = 2")
        self._variables = {name: str(size) for name, size in sizes.items()}
        # Both sides get the same few variables, whose size is part of every exec.
        os.environ.update(
            HOME=str(folder),
            SWEEPD_CONFIG=f"{folder}/config.toml",
            SWEEPD_STATE_DIR=f"{folder}/state",
            PYTHONPATH=listed_harness.install(folder / "site"),
        )
        os.chdir(folder)

    def _with_fixtures(self, script: str) -> str:
        for name in re.findall(r"\$(\w+)", script):
            if name in FIXTURES and name not in self._variables:
                self._variables[name] = self.output(FIXTURES[name])
        settings = "".join(f"{name}={value}\n" for name, value in self._variables.items())
        return f"set -eo pipefail\n{FUNCTIONS}{settings}{script}"

    def output(self, script: str) -> str:
        argv = ["bash", "-c", self._with_fixtures(script)]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()

    def _action(self, what: str | Callable[[Run], object]) -> Callable[[], object]:
        if not isinstance(what, str):
            return functools.partial(what, self._client_run)
        argv = ["bash", "-c", self._with_fixtures(what)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return lambda: subprocess.run(argv, check=True, **quiet)

    @functools.cached_property
    def _client_run(self) -> Run:
        return Client().run("batch/batch.toml").wait()

    def _daemon(self) -> int | None:
        return (ask_daemon(self._folder / "state", "GET", "/daemon") or {}).get("pid")

    def _time_ours(self, row: Row) -> tuple[float, float, float]:
        self._variables["it"] = self.output(row.before).partition("\n")[0].partition(" ")[0]
        action = self._action(row.ours)
        if pid := self._daemon():
            if row.repeats == 1:
                await_rest(pid)
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # its peak memory starts afresh
        cpu, took = cpu_seconds(pid) if pid else 0, seconds(action)
        if not (pid := self._daemon()):
            return took, 0, 0
        return took, cpu_seconds(pid) - cpu, peak_megabytes(pid)

    def time(self, row: Row) -> Timing:
        if not self._daemon():
            self.output(ONE_ITEM)
        tries = [self._time_ours(row) for _ in range(row.repeats)]
        ours, cpu, megabytes = map(statistics.median, zip(*tries, strict=True))
        if row.plain not in self._plain_seconds:
            action = self._action(row.plain)
            tries = [seconds(action) for _ in range(row.repeats)]
            self._plain_seconds[row.plain] = statistics.median(tries)
        return Timing(ours, self._plain_seconds[row.plain], cpu, megabytes)


def await_rest(pid: int) -> None:
    """Lets the daemon finish what an earlier row left it to do, such as a search of a history."""
    before = None
    while before != (before := cpu_seconds(pid)):
        time.sleep(0.1)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def survey(rows: list[Row], sizes: dict[str, int]) -> Iterator[tuple[Row, Timing | None]]:
    """Times the rows on a fresh daemon. One that fails has no timing."""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), sizes)
        try:
            for row in rows:
                try:
                    yield row, bench.time(row)
                except subprocess.CalledProcessError as error:
                    print(f"{row.name} failed: {error.stderr[-500:]}", file=sys.stderr)
                    yield row, None
        finally:
            bench.output("sweepd stop")


def line(row: Row, timings: list[Timing]) -> str:
    ours, plain, cpu, megabytes = map(statistics.median, zip(*timings, strict=True))
    ratios = [each.ours / each.plain for each in timings]
    ratio = statistics.median(ratios)
    text = f"{row.name:58}{ours:8.3f}{plain:8.3f}{ratio:9.3g}x{cpu:8.2f}{megabytes:6.0f}"
    if len(ratios) > 1:
        text += f"  ({min(ratios):.3g} to {max(ratios):.3g})"
    if row.target:
        text += f"  target {row.target}x{', missed' if ratio > row.target else ''}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for the rows' names")
    parser.add_argument(
        "--inputs", nargs="+", choices=["small", "large"], default=["small", "large"]
    )
    parser.add_argument("--size", action="append", default=[], help="a large size, as BUILDS=500")
    parser.add_argument("--rounds", type=int, default=1, help="each has a fresh daemon")
    asked = parser.parse_args()
    small, large = ({name: pair[at] for name, pair in SIZES.items()} for at in (0, 1))
    for name, _, size in (each.partition("=") for each in asked.size):
        if name not in SIZES or not size.isdigit():
            parser.error(f"--size takes NAME=NUMBER, with one of {', '.join(SIZES)}")
        large[name] = int(size)
    if not (rows := [row for row in ROWS if re.search(asked.rows, row.name)]):
        parser.error(f"no row matches; there are {', '.join(row.name for row in ROWS)}")
    faults = [f"no row times {what}" for what in lacking_rows()]
    for package in (sweepd, sweepd_plugins):
        compileall.compile_dir(package.__path__[0], quiet=1)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.clear()
    os.environ["PATH"] = path
    for size in asked.inputs:
        print(f"{size:58}{'seconds':>8}{'plain':>8}{'ratio':>10}  daemon: CPU s, MB")
        timings = {row.name: [] for row in rows}
        for _ in range(asked.rounds):
            for row, timing in survey(rows, large if size == "large" else small):
                if timing is None:
                    faults.append(f"{row.name} failed on the {size} input")
                    continue
                timings[row.name].append(timing)
                if len(timings[row.name]) == asked.rounds:
                    shown = row if size == "large" else row._replace(target=None)
                    print(line(shown, timings[row.name]), flush=True)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
