import shutil

from tests.support.commits import Commits
from tests.support.daemon import Daemon, wait_for

SWEEP = "script = 'echo cost=$(cat cost)'\ncache = true\nmetrics.cost.regex = 'cost=(\\S+)'\n"


def run_in(daemon, folder, cost=1, text=SWEEP):
    """The name that it went by, whether it was cached, and its figure."""
    daemon.write(f"{folder}/cost", str(cost))
    run = daemon.run(text, f"{folder}/bench")
    [item] = daemon.items(run["id"])
    [value] = [each["value"] for each in item["metrics"] if each["name"] == "cost"]
    return run["sweep"], item["cached"], value


def test_files_of_one_stem_share_nothing_unless_they_ask_to(daemon):
    daemon.post("/plan", {"text": SWEEP, "path": str(daemon.write("q/bench.toml", SWEEP))})
    assert run_in(daemon, "p", 1) == ("bench", False, 1)
    assert run_in(daemon, "q", 2) == ("bench@q", False, 2)
    assert "p/bench.toml" in daemon.get("/runs/last")["warnings"][0]
    daemon.post("/runs/2/reparse", {"text": SWEEP, "path": "bench.toml"})
    assert run_in(daemon, "x/q", 3) == ("bench@q-2", False, 3)
    assert run_in(daemon, "p/../q", 2) == ("bench@q", True, 2)
    for name, cost in (("bench", 1), ("bench@q", 2)):
        [series] = daemon.get(f"/sweeps/{name}/history", metric="cost")["series"]
        assert [point["median"] for point in series["points"]] == [cost]
    assert run_in(daemon, "q", 2, f"name = 'bench'\n{SWEEP}") == ("bench", False, 2)
    assert daemon.post("/runs", {"text": SWEEP, "path": "bench.toml"})["sweep"] == "bench@sent"
    daemon.post("/sweeps/bench/forget", {})
    assert "'bench' was taken" in daemon.run(SWEEP, "x/q/bench")["warnings"][0]


def test_a_moved_folder_keeps_its_name_and_a_stranger_does_not_inherit_it(daemon):
    run_in(daemon, "p")
    (daemon.folder / "p").rename(daemon.folder / "moved")
    assert run_in(daemon, "moved") == ("bench", True, 1)
    assert daemon.run(SWEEP, "moved/bench")["warnings"] == []
    assert run_in(daemon, "p", 2) == ("bench@p", False, 2)
    shutil.rmtree(daemon.folder / "moved")
    assert run_in(daemon, "r", 3, SWEEP.replace("echo", "true; echo"))[0] == "bench@r"


def test_a_copy_of_a_folder_is_one_sweep_until_any_file_differs(daemon):
    text = SWEEP + "inputs = ['tool']"
    for folder in "pqr":
        daemon.write(f"{folder}/tool", "same")
    run_in(daemon, "p", 1, text)
    assert run_in(daemon, "q", 1, text) == ("bench", True, 1)
    assert run_in(daemon, "r", 2, text) == ("bench@r", False, 2)


def test_clones_of_one_repository_are_one_sweep(daemon):
    origin = Commits(daemon.folder)
    origin.add(1)
    for name in ("runner1", "runner2"):
        origin.shallow_clone(name)
    assert run_in(daemon, "runner1") == ("bench", False, 1)
    assert run_in(daemon, "runner2") == ("bench", True, 1)
    assert run_in(daemon, "runner2/other", 2) == ("bench@other", False, 2)


def test_a_name_stays_with_the_file_that_had_it_before_names_were_stored(daemon):
    run_in(daemon, "p")
    daemon.kill()
    daemon.query("DELETE FROM sweep_names")
    daemon.start()
    assert run_in(daemon, "q", 2) == ("bench@q", False, 2)
    assert run_in(daemon, "p") == ("bench", True, 1)


def test_a_watched_sweep_is_untouched_by_its_namesakes(tmp_path):
    trigger = "triggers = [{ type = 'files', paths = ['go'], settle = 0 }]"
    with Daemon(tmp_path, "sweeps_dir = 'watched'") as daemon:
        daemon.write("watched/ci.toml", f"command = ['true']\n{trigger}")
        daemon.start()
        assert daemon.wait(daemon.post("/runs", {"sweep": "ci"})["id"])["warnings"] == []
        failed = daemon.run("command = ['false']", "mine/ci")
        assert failed["sweep"] == "ci@mine" and "the watched sweep" in failed["warnings"][0]
        assert daemon.value("sweepd_sweep_last_run_failed", sweep="ci") == 0
        daemon.submit("name = 'ci'\ncommand = ['sleep', '600']", "yours/copy")
        before = len(daemon.get("/runs", sweep="ci"))
        daemon.write("watched/go", "now")
        wait_for(lambda: len(daemon.get("/runs", sweep="ci")) > before, "the trigger")
