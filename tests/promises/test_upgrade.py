"""A release makes state and is stopped with runs under way. Today's code takes over."""

import sys
from dataclasses import dataclass

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.promises import breaks, past
from tests.promises.versions import AnyVersion
from tests.support.commits import Commits
from tests.support.daemon import is_alive, wait_for
from tests.support.releases import RELEASES
from tests.support.webhook import Receiver

CONFIG = """
executors.local.slots = 8
reporters.prompt = {{ type = "webhook", url = "{}" }}
reporters.late = {{ type = "webhook", url = "{}" }}
"""


@dataclass
class Upgrade:
    daemon: AnyVersion
    ended: dict
    live: dict
    old: dict
    new: dict
    """What each version said of the same state, before anything was added to it."""
    prompt: Receiver
    late: Receiver
    """It was down for as long as the release ran."""
    announced: list
    commit_while_down: str


def replies(daemon, runs):
    """By route. A refusal is a reply too, but its wording is free."""
    found = {}

    def ask(route):
        response = daemon.http.get(route)
        is_json = response.headers.get("content-type") == "application/json"
        content = response.json() if is_json else response.content
        found[route] = content if response.is_success else response.status_code
        return content if response.is_success else []

    for run in runs:
        for part in ("", "/events", "/results"):
            ask(f"/runs/{run['id']}{part}")
        builds = {item.get("build") for item in ask(f"/runs/{run['id']}/items")} - {None}
        for query in ("", *(f"?build={build}" for build in builds)):
            ask(f"/runs/{run['id']}/steps/setup/log{query}")
            ask(f"/runs/{run['id']}/steps/teardown/log{query}")
        for item in ask(f"/runs/{run['id']}/items")[:4]:
            ask(f"/runs/{run['id']}/items/{item['index']}")
            ask(f"/runs/{run['id']}/items/{item['index']}/log")
            ask(f"/runs/{run['id']}/items/{item['index']}/log?attempt=0")
        for output in ask(f"/runs/{run['id']}/outputs"):
            ask(f"/runs/{run['id']}/items/{output['index']}/outputs/{output['name']}")
    # The watched ones gain a run as soon as today's daemon starts.
    for sweep in {run["sweep"] for run in runs} - set(past.WATCHED):
        ask(f"/sweeps/{sweep}/history")
        ask(f"/sweeps/{sweep}/changes")
    return found


def families(daemon):
    return {each.name: each for each in text_string_to_metric_families(daemon.exposition())}


def account(daemon, runs, ended):
    wait_for(lambda: all(sweep["triggers"] for sweep in daemon.get("/sweeps")), "the triggers", 30)
    commands = [
        ("list", "--sweep", "cached"),
        ("results", ended["race"]),
        ("history", "tracked"),
        ("plan", "cached.toml"),
    ]
    return {
        "routes": replies(daemon, runs),
        "commands": {" ".join(map(str, argv)): daemon.json(*argv) for argv in commands},
        "families": families(daemon),
        "sweeps": [
            sweep | {"triggers": [each | {"next_poll": None} for each in sweep["triggers"]]}
            for sweep in daemon.get("/sweeps")
        ],
    }


@pytest.fixture(scope="module")
def upgrade(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    with (
        Receiver() as prompt,
        Receiver() as late,
        AnyVersion(folder, CONFIG.format(prompt.url, late.url)) as daemon,
    ):
        try:
            late.status = 503
            daemon.python = release.python
            daemon.start()
            repository = Commits(folder)
            ended = past.end_runs(daemon, repository)
            past.make_history(daemon)
            noticed = past.import_noisy_doubling(daemon)
            assert len(noticed) == (0 if release.commit == RELEASES[0] else 1)
            past.watch_sweeps(daemon)
            past.report(daemon, "under way", "running")
            runs = daemon.runs()
            live = past.begin_runs(daemon)
            daemon.wait_for_uploads()
            wait_for(lambda: daemon.value("sweepd_reports_pending", reporter="prompt") == 0)
            old = account(daemon, runs, ended)
            daemon.stop()

            announced = prompt.messages
            [commit] = repository.add(200)
            daemon.write("watched.txt", "second")
            late.status = 200
            daemon.python = sys.executable
            daemon.start()
            new = account(daemon, runs, ended)
            yield Upgrade(daemon, ended, live, old, new, prompt, late, announced, commit)
        finally:
            # These end the live runs' processes even if no daemon is left to cancel them.
            (folder / "gate").touch()
            (folder / "server.py").unlink(missing_ok=True)


def finish(upgrade, name):
    upgrade.daemon.write("gate", "")
    record = upgrade.daemon.wait(upgrade.live[name], seconds=60)
    assert record["phase"] == "succeeded", record["reason"]
    return record["id"], past.lines_of(upgrade.daemon.folder / name)


def test_the_release_made_what_it_was_asked_to(upgrade):
    routes = upgrade.old["routes"]
    records = {name: routes[f"/runs/{run}"] for name, run in upgrade.ended.items()}
    kinds = {"grid", "race", "tune", "compare", "bisect", "external"}
    assert {record["kind"] for record in records.values()} == kinds
    unwell = {name for name, record in records.items() if record["phase"] != "succeeded"}
    assert unwell == {"failed", "failed setup", "cancelled", "child"}
    grid = f"/runs/{upgrade.ended['grid']}"
    assert routes[f"{grid}/steps/teardown/log"] == b"torn down\n"
    assert routes[f"{grid}/items/0/outputs/numbers.txt"] == b"1\n2\n3\n"
    assert len(routes[f"{grid}/items/1/outputs/numbers.txt"]) > 2**20
    assert "spare" in str(routes[f"/runs/{upgrade.ended['reparsed']}/results"])
    assert [change["accepted"] for change in routes["/sweeps/tracked/changes"]] == [True, False]
    assert {"succeeded", "failed", "worse"} <= {each["event"] for each in upgrade.announced}


@pytest.mark.parametrize("way", ["routes", "commands", "sweeps"])
def test_every_reply_of_the_release_is_contained_in_todays(upgrade, way):
    assert list(breaks.of_reply(upgrade.old[way], upgrade.new[way])) == []


def test_a_run_in_its_items_keeps_its_checkout_and_server_and_repeats_nothing(upgrade):
    daemon = upgrade.daemon
    run, (first, *items, last) = finish(upgrade, "in-items")
    assert (first, last) == ("setup", "teardown")
    assert sorted(items) == [f"item {n}" for n in range(1, 7)]
    for item in daemon.items(run):
        assert len(item["attempts"]) == 1
        assert daemon.item_log(run, item["index"]) == b"before\nbuilt\nserved\n"
        assert daemon.get(f"/runs/{run}/items/{item['index']}/outputs/reply") == b"built\nserved\n"
    server = (daemon.folder / "server").read_text().split()[0]
    wait_for(lambda: not is_alive(server), "the server to be stopped", 30)


def test_a_tuning_in_its_trials_finishes_them_and_repeats_none(upgrade):
    run, began = finish(upgrade, "tuning")
    tried = [int(line.split()[1]) for line in began if line.startswith("0 ")]
    assert (len(set(tried)), len(began)) == (6, 6 + 2)
    [workload] = upgrade.daemon.get(f"/runs/{run}/results")["workloads"]
    assert (workload["best"], workload["remeasured"]) == ({"x": min(tried)}, True)


@pytest.mark.parametrize("step", ["setup", "teardown"])
def test_a_run_in_a_step_repeats_nothing(upgrade, step):
    run, began = finish(upgrade, f"in-{step}")
    assert began == ["setup", "item", "teardown"]
    assert upgrade.daemon.get(f"/runs/{run}/steps/{step}/log") == b"before\nafter\n"


def test_work_elsewhere_ends_in_the_record_that_it_began(upgrade):
    past.report(upgrade.daemon, "under way", "succeeded")
    phases = [run["phase"] for run in upgrade.daemon.runs(sweep="elsewhere")]
    assert phases == ["succeeded", "failed", "succeeded"]


def test_the_cache_hits(upgrade):
    daemon = upgrade.daemon
    run = daemon.run(past.CACHED, "cached")["id"]
    assert [item["cached_from"] for item in daemon.items(run)] == [upgrade.ended["grid"]] * 2
    assert sorted(past.lines_of(daemon.folder / "ran")) == ["200000", "3"]
    assert daemon.get(f"/runs/{run}/items/1/outputs/numbers.txt").endswith(b"\n200000\n")


def test_an_old_run_can_be_retried_reparsed_and_shown(upgrade):
    daemon, ended = upgrade.daemon, upgrade.ended
    retry = daemon.wait(daemon.post(f"/runs/{ended['failed']}/retry")["id"])
    assert (retry["counts"]["succeeded"], retry["counts"]["cached"]) == (2, 1)
    assert past.lines_of(daemon.folder / "tried").count("1") == 1
    text = f"{past.SCORED}candidates.level = [1, 2, 3]\nmetrics.again.regex = 'spare=(\\S+)'"
    daemon.post(f"/runs/{ended['reparsed']}/reparse", {"text": text, "path": "reparsed.toml"})
    metrics = daemon.items(ended["reparsed"])[2]["metrics"]
    assert [each["value"] for each in metrics if each["name"] == "again"] == [3]
    for run in ended.values():
        assert b"</html>" in daemon.get(f"/runs/{run}/report")


def test_the_series_of_a_history_carry_on(upgrade):
    daemon, routes = upgrade.daemon, upgrade.old["routes"]
    daemon.run(past.TRACKED, "tracked", build="30-400")

    def builds(history):
        return {s["metric"]: [p["build"] for p in s["points"]] for s in history["series"]}

    history, before = daemon.get("/sweeps/tracked/history"), routes["/sweeps/tracked/history"]
    assert len(history["series"]) == len(before["series"])
    expected = {name: [*old, "30-400"] for name, old in builds(before).items()}
    # For so small a command the first release stored its supervisor's size. Today there is none.
    if "max_rss" in expected:
        expected["max_rss"] = builds(before)["max_rss"]
    assert builds(history) == expected
    changes = [(each["build"], each["accepted"]) for each in daemon.get("/sweeps/tracked/changes")]
    assert changes == [("10-200", True), ("20-400", False)]


def test_triggers_fire_once_for_what_came_while_no_daemon_ran(upgrade):
    daemon = upgrade.daemon
    for name in past.WATCHED:
        daemon.wait(wait_for(lambda name=name: daemon.runs(sweep=name)[1:], name, 30)[0]["id"])
        assert len(daemon.runs(sweep=name)) == 2
    assert daemon.runs(sweep="on-commits")[1]["build"] == upgrade.commit_while_down


def test_nothing_is_announced_again_and_what_was_owed_is_sent(upgrade):
    daemon, announced = upgrade.daemon, upgrade.announced
    # Reports go in order, so whatever the upgrade or a new build stirred up comes before this.
    daemon.run(past.TRACKED, "tracked", build="29-400")
    daemon.get("/sweeps/tracked/changes")
    daemon.post("/sweeps/young/import", {"text": "build,metric,value\nb20,cost,90"})
    assert [change["build"] for change in daemon.get("/sweeps/young/changes")] == ["b5"]
    last = daemon.run("command = ['true']", "last")["id"]
    for receiver in (upgrade.prompt, upgrade.late):
        wait_for(lambda to=receiver: any(each["sweep"] == "last" for each in to.messages))
        owed, since = receiver.messages[: len(announced)], receiver.messages[len(announced) :]
        assert [(m["event"], m["text"]) for m in owed] == [
            (m["event"], m["text"]) for m in announced
        ]
        assert {message["event"] for message in since} == {"succeeded"}
        runs = [message["run"]["id"] for message in since]
        assert last in runs and len(runs) == len(set(runs))
        assert not set(runs) & {m["run"]["id"] for m in announced if m.get("run")}
    [first, *_] = (m for m in announced if m["event"] == "succeeded")
    assert first.keys() <= upgrade.prompt.messages[-1].keys()


def test_prometheus_keeps_its_names_types_labels_and_results(upgrade):
    daemon, old = upgrade.daemon, upgrade.old["families"]
    daemon.run("command = ['true']")  # A counter has no labels until it has counted.

    def outline(found):
        return {
            name: {"type": family.type}
            | {f"{s.name}{sorted(s.labels)}": True for s in family.samples if is_own(s)}
            for name, family in found.items()
            if name.startswith("sweepd_")
        }

    def is_own(sample):
        """The labels of a result are its sweep's parameters, and are compared below."""
        return "metric" not in sample.labels

    def results(found):
        samples = (s for family in found.values() for s in family.samples)
        return {
            f"{s.name}{sorted(s.labels.items())}": s.value
            for s in samples
            if s.labels.get("sweep") in ("tracked", "race", "failed")
        }

    assert len(outline(old)) > 15 and len(results(old)) > 10
    assert list(breaks.of_reply(outline(old), outline(families(daemon)))) == []
    assert list(breaks.of_reply(results(old), results(upgrade.new["families"]))) == []
