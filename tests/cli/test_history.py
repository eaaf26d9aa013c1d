import json
import os

import pytest

from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon, wait_for
from tests.support.webhook import Receiver

FROM_FILE = """
script = 'echo "cost=$(cat cost)"'
vars.mode = "plain"
{}
[metrics.cost]
regex = 'cost=(\\S+)'
better = "lower"
"""


@pytest.fixture(scope="module")
def hook():
    with Receiver() as receiver:
        yield receiver


def reporting_to(hook):
    return f'[reporters.hook]\ntype = "webhook"\nurl = "{hook.url}"\nevents = ["worse", "better"]'


@pytest.fixture(scope="module")
def shared(tmp_path_factory, hook):
    with Daemon(tmp_path_factory.mktemp("history"), reporting_to(hook)).start() as daemon:
        yield daemon


@pytest.fixture
def own(tmp_path, hook):
    with Daemon(tmp_path, reporting_to(hook)).start() as daemon:
        yield daemon


def measure(daemon, name, cost, keys="", **options):
    daemon.write("cost", str(cost))
    return daemon.run(FROM_FILE.format(keys), name, **options)


def load(daemon, name, costs, **options):
    rows = "".join(f"{build},cost,{cost}\n" for build, cost in costs.items())
    return daemon.post(f"/sweeps/{name}/import", {"text": f"build,metric,value\n{rows}", **options})


def numbered(*costs, first=0):
    return {f"b{first + at}": cost for at, cost in enumerate(costs)}


def points(daemon, name, key="build"):
    every = daemon.get(f"/sweeps/{name}/history", metric="cost")["series"]
    return [[point[key] for point in series["points"]] for series in every]


def reports(hook, name):
    return [message for message in hook.messages if message["sweep"] == name]


def shown_in_metrics(daemon, name):
    lines = daemon.get("http://localhost/metrics").decode().splitlines()
    return [line for line in lines if "change" in line and f'sweep="{name}"' in line]


def test_a_step_is_found_as_results_arrive_and_reported_once(own, hook):
    load(own, "steps", numbered(*[100, 101, 99] * 4))
    for at, cost in enumerate([300, 100, 100, 120, 121, 119]):
        assert own.get("/sweeps/steps/changes") == []
        measure(own, "steps", cost, build=f"r{at}")
    measure(own, "steps", 120, build="r6")
    measure(own, "steps", 120, build="r7")
    wait_for(lambda: reports(hook, "steps"))
    own.restart()
    measure(own, "steps", 121, build="r8")
    (change,) = own.json("changes", "steps")
    expected = {
        "build": "r3",
        "metric": "cost",
        "params": {},
        "verdict": "worse",
        "accepted": False,
    }
    assert change.items() >= expected.items()
    assert change["change"] == pytest.approx(0.2, abs=0.01)
    assert "+20.0% worse" in own.cli("history", "steps").stdout
    assert shown_in_metrics(own, "steps")

    assert "the latest are at r3" in own.cli("accept", "steps", "r4", status=2).stderr
    assert "accepted" in own.cli("accept", "steps", "r3").stdout
    assert not shown_in_metrics(own, "steps")
    load(own, "steps", numbered(132, 133, 132, 131, first=20))
    found = [(each["build"], each["accepted"]) for each in own.get("/sweeps/steps/changes")]
    assert found == [("r3", True), ("b20", False)]
    assert own.get("/sweeps/steps/history")["series"][0]["reference"]["build"] == "r3"
    # Reports come in order, so a repeat of the first would be here before the second.
    wait_for(lambda: "b20" in reports(hook, "steps")[-1]["text"])
    assert len({message["id"] for message in reports(hook, "steps")}) == 2


def test_only_fresh_measurements_count(shared):
    def night(**options):
        measure(shared, "nights", 5, "repetitions = 5\ncache = true", build="v1", **options)
        return points(shared, "nights", "samples")

    assert [night(), night(), night(fresh=True), night(fresh=True, limit=1)] == [
        [[5]],
        [[5]],
        [[10]],
        [[11]],
    ]


def test_each_set_has_its_own_series_and_a_run_with_no_build_goes_by_its_time(shared):
    for options in ({}, {}, {"set": {"mode": "other"}}):
        measure(shared, "sets", 1, **options)
    plain, other = points(shared, "sets")
    assert (len(plain), len(other)) == (2, 1)
    assert plain[0] < plain[1] < other[0]
    assert other[0].endswith("Z")


def test_a_run_past_the_limit_says_that_it_leaves_no_history(shared):
    run = measure(shared, "wide", 1, "history.max_series = 3\nmatrix.n = [1, 2]")
    assert any("left out of the history" in warning for warning in run["warnings"])
    assert "history.max_series" in shared.cli("history", "wide", status=2).stderr


def test_a_log_of_5000_benchmarks_keeps_its_history(shared):
    text = """
parser = "go-bench"
script = "echo goos: linux; seq 5000 | sed 's|.*|BenchmarkN&\\t10\\t5 ns/op|'; echo PASS"
"""
    assert shared.run(text, "thousands")["warnings"] == []
    assert len(shared.get("/sweeps/thousands/history", metric="time_per_op")["series"]) == 5000


def test_history_follows_a_reparse(shared):
    run = measure(shared, "reparsed", 2, build="v1")["id"]
    shared.post(
        f"/runs/{run}/reparse",
        {"text": FROM_FILE.format("") + "unit = 'k'", "path": "reparsed.toml"},
    )
    assert points(shared, "reparsed", "median") == [[2000]]


def test_a_run_that_a_reparse_finds_invalid_leaves_the_history(shared):
    measure(shared, "voided", 2, build="v1")
    run = measure(shared, "voided", 3, build="v2")["id"]
    assert points(shared, "voided", "median") == [[2, 3]]
    text = FROM_FILE.format("").replace("regex = 'cost", "regex = 'price")
    assert shared.post(f"/runs/{run}/reparse", {"text": text, "path": "voided.toml"})["invalid"]
    assert points(shared, "voided", "median") == [[2]]


def test_creep_is_reported_against_the_reference(shared):
    load(shared, "creep", numbered(*(100 + n for n in range(15))))
    (change,) = shared.get("/sweeps/creep/changes")
    assert change["verdict"] == "worse"
    assert "creep since b0" in shared.cli("history", "creep").stdout


def test_import_takes_a_spreadsheet_whole_or_not_at_all(shared):
    file = shared.folder / "old.csv"
    good = "\ufeffbuild;metric;value;unit;fichier\r\nv1;t;1,5;ms;é\r\n;;;;\r\nv2;t;2,5;ms;é\r\n"
    file.write_text(good + "v3;t;2;MB;é\r\n")
    assert "line 5: unit is bytes" in shared.cli("import", "old", file, status=2).stderr
    assert shared.http.get("/sweeps/old/history").status_code == 404
    file.write_text(good)
    assert "name: use 1 to 100" in shared.cli("import", "x" * 101, file, status=2).stderr
    for _ in range(2):
        assert shared.json("import", "old", file)["values"] == 2
    exported = shared.cli("history", "old", "--format", "csv").stdout
    assert exported.splitlines() == [
        "build,metric,value,unit,better,fichier",
        "v1,t,0.0015,seconds,lower,é",
        "v2,t,0.0025,seconds,lower,é",
    ]
    assert shared.json("history", "old")["series"][0]["points"][0]["samples"] == 1


def test_an_old_history_can_be_imported_without_announcing_its_changes(shared, hook):
    load(shared, "known", numbered(*[100] * 10, *[200] * 10), announce=False)
    load(shared, "known", numbered(*[400] * 10, first=20))
    wait_for(lambda: reports(hook, "known"))
    assert [each["after"] for each in shared.get("/sweeps/known/changes")] == [200, 400]
    assert [each["change"]["after"] for each in reports(hook, "known")] == [400]


def test_older_results_can_go_before_those_of_runs(shared):
    measure(shared, "joined", 1, build="now")
    load(shared, "joined", numbered(1, 1), before=True)
    assert points(shared, "joined") == [["b0", "b1", "now"]]


def test_a_step_that_the_code_did_not_cause_is_not_reported(shared, hook):
    commits = Commits(shared.folder).add(*[150] * 8)
    load(shared, "moved", dict(zip(commits, [100] * 5 + [150] * 2, strict=False)))
    shared.run(SWEEP + "[history]\nbisect = true", "moved")
    wait_for(lambda: shared.get("/sweeps/moved/changes")[0]["confirmed"] is False)
    assert "not reproduced" in shared.cli("changes", "moved").stdout
    assert not shown_in_metrics(shared, "moved")
    load(shared, "afterwards", numbered(1, 1, 1, 2, 2, 2))
    wait_for(lambda: reports(hook, "afterwards"))
    assert not reports(hook, "moved")


def test_a_point_has_its_machine_and_the_third_build_can_be_a_suspect(shared):
    load(shared, "early", numbered(100, 101))
    measure(shared, "early", 125, build="v3")
    (series,) = shared.json("history", "early", "--metric", "cost")["series"]
    imported, _, measured = (point["machine"] for point in series["points"])
    assert (imported, measured["kernel"]) == (None, os.uname().release)
    assert [(s["build"], s["good"], s["verdict"]) for s in series["suspects"]] == [
        ("v3", "b1", "worse")
    ]
    assert series["changes"] == []
    assert "+24.4% suspect" in shared.cli("history", "early").stdout


def test_history_claims_no_change_that_was_not_found_and_hides_none_that_was(shared):
    load(shared, "jumpy", numbered(*[100, 115, 108, 93] * 5, 115))
    shown = shared.cli("history", "jumpy").stdout
    assert "no change found" in shown and "15.0%" not in shown
    load(shared, "bygone", numbered(*[100] * 10, *[150] * 30, 200))
    assert "earlier, at b10: +50.0% worse" in shared.cli("history", "bygone").stdout
    assert "a build looks off in 1 series" in shared.cli("changes", "bygone").stderr


def test_a_change_in_the_whole_suite_is_one_line(shared):
    rows = [f"b{at},t{n},{(n + 1) * (1 + at // 12 / 2)}" for n in range(6) for at in range(24)]
    shared.post("/sweeps/whole/import", {"text": "\n".join(["build,metric,value", *rows])})
    _, line = shared.cli("changes", "whole").stdout.splitlines()
    assert line.split() == ["b12", "the", "whole", "suite", "(6", "series)", "+50.0%", "worse"]
    assert len(shared.json("accept", "whole", "b12")) == 6


def test_import_names_the_series_that_it_creates_beside_their_like(shared):
    file = shared.folder / "more.csv"
    file.write_text("build,metric,value,size\nv1,t,1,1 MB\nv1,u,1,1 MB\n")
    assert "created 2 series:" in shared.cli("import", "beside", file).stdout
    rows = ["t,1,1 MB,", "T,1,1 MB,", "t,1,1\xa0MB,", "u,1,1 MB,slow", "t,1,2 MB,"]
    file.write_text("\nv2,".join(["build,metric,value,size,Remarks", *rows]))
    done = shared.cli("import", "beside", file)
    assert "created 4 series, beside 2 that the sweep had" in done.stdout
    assert done.stderr.count("is a new series, apart from") == 3
    assert "1\\xa0MB" in done.stderr


def test_a_folder_of_asv_results_shows_its_change_of_machine(shared):
    folder = shared.folder / "project/.asv/results"
    (folder / "ci").mkdir(parents=True)
    (folder / "ci/machine.json").write_text("{}")
    described = {"version": 2, "sort.track": {"unit": "ms", "param_names": ["kind"]}}
    (folder / "benchmarks.json").write_text(json.dumps(described))
    for at in range(12):
        cpu, cost = ("Xeon", 10) if at < 6 else ("EPYC", 13)
        result = {
            "commit_hash": f"c{at}",
            "date": at,
            "env_name": "py3",
            "params": {"machine": "ci", "cpu": cpu, "num_cpu": "4", "os": "Linux 6.1"},
            "result_columns": ["result", "params", "version", "samples"],
            "results": {"sort.track": [[cost, None], [["'heap'", "'quick'"]], "v"]},
        }
        (folder / f"ci/c{at}-py3.json").write_text(json.dumps(result))
    for given in (shared.folder / "project", folder, folder / "ci"):
        assert shared.json("import", "asv", given)["values"] == 12
    (change,) = shared.json("changes", "asv")
    assert (change["build"], change["before"]) == ("c6", 0.01)
    assert change["params"] == {"machine": "ci", "env": "py3", "kind": "heap"}
    said = "at c6 the machine changed from Xeon, 4 cores, Linux 6.1 to EPYC, 4 cores, Linux 6.1"
    assert said in shared.cli("changes", "asv").stdout
    (folder / "ci/cut.json").write_text('{"commit')
    assert "cut.json: is not valid JSON" in shared.cli("import", "asv", folder).stderr


def test_a_series_goes_on_when_its_benchmark_gains_its_package(shared):
    daemon = shared
    text = """script = 'printf "$pkg\\nBenchmarkPack\\t9\\t100 ns/op\\nPASS\\n"'
    parser = "go-bench"
    env.pkg = "{}"
    """
    for build, line in enumerate(["", "pkg: m/cache", "pkg: m/store"]):
        daemon.run(text.format(line), "packages", build=f"b{build}")
    every = daemon.get("/sweeps/packages/history", metric="time_per_op")["series"]
    assert {each["metric"]: [p["build"] for p in each["points"]] for each in every} == {
        "time_per_op{benchmark=BenchmarkPack,package=m/cache}": ["b0", "b1"],
        "time_per_op{benchmark=BenchmarkPack,package=m/store}": ["b2"],
    }


def test_a_series_goes_on_from_the_name_that_its_table_gave_it(shared):
    text = """script = 'printf "$title\\nBenchmark Mode Cnt Score\\no.a.K.f  avgt 3 4.0 ms/op\\n"'
    parser = "jmh"
    env.title = "{}"
    """
    for build, line in enumerate(["", "# Benchmark: org.a.K.f"]):
        shared.run(text.format(line), "initials", build=f"b{build}")
    [series] = shared.get("/sweeps/initials/history", metric="time")["series"]
    assert series["metric"] == "time{benchmark=K.f,mode=avgt,package=org.a}"
    assert [point["build"] for point in series["points"]] == ["b0", "b1"]


def test_a_history_too_short_to_search_is_not_called_steady(shared):
    def load_two_series(*costs):
        rows = [f"b{at},{name},{cost}" for at, cost in enumerate(costs) for name in ("x", "y")]
        text = "\n".join(["build,metric,value,better", *(f"{row},lower" for row in rows)])
        shared.post("/sweeps/young/import", {"text": text})
        page = shared.http.get("http://localhost/sweeps/young").text
        return shared.cli("history", "young").stdout, page

    shown, page = load_two_series(100, 200)
    assert "no change found" not in shown and "from 3 builds on" in shown
    assert "2 too new" in shown and "2 too new" in page
    shown, page = load_two_series(100, 100, 100)
    assert "no change found" in shown and "2 steady" in page
    assert "no change found" in shared.cli("history", "young", "--limit", 2).stdout
