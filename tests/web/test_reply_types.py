"""Real replies of every route fit the OpenAPI document, and hold no key that it leaves out."""

import jsonschema
import pytest
from starlette.routing import compile_path

from sweepd.web.app import API_ENDPOINTS
from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon, wait_for

COST = "metrics.cost = { regex = 'cost=(\\S+)', better = 'lower' }\n"
GRID = """
cache = true
script = 'echo cost=$n; echo [1] > $SWEEPD_OUT/output.json; test $n != 3'
outputs = ["output.json"]
candidates.n = [1, 2, 3]
repetitions = 2
steps.setup = "echo > $SWEEPD_OUT/note"
"""
RACE = "script = 'echo cost=$n'\ncandidates.n = [1, 2]\nrace.max_runs = 6\n"
TUNE = """
script = 'echo cost=$x'
[tune]
trials = 3
leaders = 1
leader_runs = 2
space.x = { min = 1, max = 9 }
constraints.cost = { max = 8 }
"""
EVENT = {
    "sweep": "release",
    "key": "k",
    "occurred_at": "2031-03-09T08:00:00Z",
    "logs": [{"uri": "file:///log"}],
    "custom_info": {"any": [1]},
    "event_version": 1,
    "metadata": {"plugin": "p", "resources": [{"index": 1, "logs": [{"uri": "file:///one"}]}]},
}
JSON_ROUTES = [each for each in API_ENDPOINTS if each.reply]
WITHOUT_A_BODY = {"post_progress", "notify"}


def closed(schema):
    """The document itself stays open, because later releases may add keys."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | extra


class Checker:
    def __init__(self, document):
        self.document, self.seen = closed(document), set()

    def check(self, method, path, status, reply):
        [endpoint] = [
            each
            for each in API_ENDPOINTS
            if each.method == method and compile_path(each.path)[0].match(path)
        ]
        responses = self.document["paths"][endpoint.path][method.lower()]["responses"]
        content = responses["2XX" if status < 300 else "default"]["content"]["application/json"]
        schema = content["schema"] | {"components": self.document["components"]}
        jsonschema.Draft202012Validator(schema).validate(reply)
        if status < 300 and reply:
            self.seen.add(endpoint.handler)

    def __call__(self, response):
        if response.headers.get("content-type") == "application/json":
            response.read()
            request = response.request
            self.check(request.method, request.url.path, response.status_code, response.json())


def test_every_json_route_declares_its_reply():
    untyped = [e for e in API_ENDPOINTS if e.media_type == "application/json" and not e.reply]
    assert {each.handler.__name__ for each in untyped} == WITHOUT_A_BODY


def test_replies_fit_the_document(tmp_path):
    forge = f"type = 'gitea', url = 'http://127.0.0.1:1', token.file = '{tmp_path}/token'"
    (tmp_path / "token").write_text("not a token")  # which is refused before any call is made
    with Daemon(tmp_path, f"sweeps_dir = 'watched'\nforges.work = {{ {forge} }}") as daemon:
        daemon.write(
            "watched/nightly.toml",
            "command = ['true']\ntriggers = [{ type = 'cron', schedule = '0 0 1 1 *' }]",
        )
        daemon.write("watched/broken.toml", "command = 5")
        checker = Checker(daemon.start().get("/openapi.json"))
        daemon.http.event_hooks["response"] = [checker]
        make_every_kind_of_run(daemon)
        runs = daemon.get("/runs")
        kinds = checker.document["components"]["schemas"]["Run"]["properties"]["kind"]["enum"]
        assert {run["kind"] for run in runs} == set(kinds)
        assert any(run["kind"] == "bisect" and run["answer"]["culprit"] for run in runs)
        for run in runs:
            for part in ("events", "items", "items/0", "results", "outputs", "steps", "logs"):
                daemon.http.get(f"/runs/{run['id']}/{part}")
            daemon.get(f"/runs/{run['id']}/outputs", content=1)
            daemon.get(f"/runs/{run['id']}/export")
        use_the_history(daemon)
        for route in ("/sweeps", "/status", "/daemon", "/plugins", "/openapi.json"):
            daemon.get(route)
        daemon.get("http://localhost/healthz")
        daemon.post("/forges/check", {"forge": "work", "repository": "team/engine"})
        daemon.post("/gc", {"max_age": "1d", "max_size": 1})
        daemon.post("/sweeps/race/forget")
        daemon.post("/daemon/stop")
        daemon.process.wait()
    assert checker.seen == {each.handler for each in JSON_ROUTES}
    with pytest.raises(jsonschema.ValidationError, match="surprise"):
        runs[0]["counts"]["surprise"] = 1
        checker.check("GET", "/api/v1/runs", 200, runs)


def make_every_kind_of_run(daemon):
    grid = daemon.run(COST + GRID)["id"]
    daemon.post("/plan", {"text": COST + GRID})
    daemon.post(f"/runs/{grid}/reparse", {"text": COST + GRID})
    daemon.wait(daemon.post(f"/runs/{grid}/retry")["id"])
    daemon.get(f"/runs/{grid}/items/0/script")
    shell = daemon.post(f"/runs/{grid}/items/0/shell")["id"]
    wait_for(lambda: daemon.http.get(f"/runs/{shell}/shell").is_success)
    daemon.post(f"/runs/{shell}/cancel")
    daemon.run(COST + RACE, "race")
    daemon.run(COST + TUNE, "tune")
    daemon.run(COST + "script = 'echo cost=$SWEEPD_BUILD'", "two", mode="compare", base=1, build=2)
    daemon.run("command = ['true']", "where", mode="profile", base=1, build=2, max_time=1)
    daemon.run("command = ['true']", "doctor", mode="doctor")
    daemon.run("command = ['true']", "noisy", mode="noise")
    daemon.run("command = ['true']\ncandidates.n = [1, 2]\nrepetitions = 6", "quick", mode="time")
    broken = daemon.run("script = 'echo no; exit 1'", "broken")["id"]
    daemon.get(f"/runs/{broken}/failures")
    daemon.run("command = ['echo']", "lines", mode="each")
    commits = Commits(daemon.folder)
    ids = commits.add(100, 100, 200)
    daemon.run(SWEEP, "steps", mode="bisect", base=ids[0], build=ids[-1])
    body = {"text": SWEEP, "path": str(daemon.folder / "steps.toml"), "builds": ids[0]}
    daemon.wait(daemon.post("/backfills", body)["builds"][0]["run"])
    sleeper = daemon.submit("command = ['sleep', '600']", "sleeper")
    daemon.get(f"/runs/{sleeper}/items")
    daemon.post(f"/runs/{sleeper}/cancel")
    daemon.wait(sleeper)
    daemon.post("/events", EVENT | {"phase": "running", "parent": grid, "task_type": "t"})
    daemon.post("/events", EVENT | {"phase": "failed", "error": {"message": "m"}})
    daemon.post("/events", EVENT | {"key": "other", "phase": "succeeded", "output_data": [1]})


def use_the_history(daemon):
    rows = "".join(f"b{n},cost,{100 if n < 20 else 200}\n" for n in range(40))
    daemon.post("/sweeps/old/import", {"text": f"build,metric,value\n{rows}"})
    [change] = daemon.get("/sweeps/old/changes")
    daemon.post("/sweeps/old/accept", {"build": change["build"]})
    daemon.get("/export")
    daemon.get("/sweeps/old/export")
    for name in ("old", "race"):
        daemon.http.get(f"/sweeps/{name}/history")
