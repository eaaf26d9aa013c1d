import os
import shutil
import time

import pytest

from tests.support.daemon import wait_for

# Each execution leaves a line in `ran`, so tests count real work and not what sweepd says of it.
COUNT = """
    script = 'echo "$n" >> ran; echo "v=$n w=7"'
    cache = true
"""


def ran(daemon):
    path = daemon.folder / "ran"
    lines = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return sorted(lines)


def plan(daemon, name="sweep"):
    path = daemon.folder / f"{name}.toml"
    return daemon.post("/plan", {"text": path.read_text(), "path": str(path)})["items"]


def test_only_misses_run_and_keep_their_indexes(daemon):
    daemon.run(COUNT + "env.MODE = 'a'\nmatrix.n = [1, 2]")
    assert ran(daemon) == ["1", "2"]
    daemon.run(COUNT + "env.MODE = 'b'\nmatrix.n = [1, 2]")
    assert ran(daemon) == ["1", "2"]
    run = daemon.run(COUNT + "env.MODE = 'b'\nmatrix.n = [1, 3, 2]")
    assert ran(daemon) == ["3"]
    items = daemon.items(run["id"])
    assert [(i["index"], i["params"]["n"], i["cached"]) for i in items] == [
        (0, 1, True),
        (1, 3, False),
        (2, 2, True),
    ]
    assert daemon.item_log(run["id"], 2) == b"v=2 w=7\n"


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("vars.x = 1", "vars.x"),
        ("warmup = 1", "warmup"),
        ("resources.cpu = 2", "resources"),
        ("steps.before = 'true'", "steps"),
        ("optional_outputs = ['x']", "outputs"),
        ("local.cpus = '0'", "executor"),
    ],
)
def test_plan_names_what_changed_and_runs_nothing(daemon, change, part):
    daemon.run(COUNT + "matrix.n = [1]")
    ran(daemon)
    daemon.write("sweep.toml", f"{COUNT}{change}\nmatrix.n = [1, 2]")
    assert [(i["cached"], i["changed"]) for i in plan(daemon)] == [(False, [part]), (False, [])]
    assert ran(daemon) == []


def test_cosmetic_changes_are_hits_and_one_changed_byte_is_not(daemon):
    sweep = """
        script = 'cat "$n" > /dev/null; echo "$n" >> ../ran'
        inputs = ["${{ n }}"]
        cache = true
        matrix.n = ["a", "b"]
    """
    for name in "ab":
        daemon.write(f"one/{name}", "same")
    daemon.run(sweep, "one/sweep")
    shutil.copytree(daemon.folder / "one", daemon.folder / "two", copy_function=shutil.copy)
    reordered = "\n".join(reversed(sweep.splitlines())) + "\nretry.failed = 2\ntimeout = 99"
    assert daemon.run(reordered, "two/sweep")["counts"]["cached"] == 2
    before = (daemon.folder / "two/b").stat()
    os.utime(daemon.write("two/b", "sane"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [item["changed"] for item in plan(daemon, "two/sweep")] == [[], ["inputs.b"]]
    daemon.run(reordered, "two/sweep")
    assert ran(daemon) == ["a", "b", "b"]


def test_an_edited_program_is_a_miss(daemon):
    sweep = 'command = ["./bench.sh"]\ncache = true'
    for version, cached in (("1", 0), ("1", 1), ("2", 0)):
        daemon.write("bench.sh", f"#!/bin/sh\necho {version}").chmod(0o755)
        run = daemon.run(sweep)
        assert (run["counts"]["cached"], daemon.item_log(run["id"])) == (
            cached,
            f"{version}\n".encode(),
        )


def test_builds_share_results_only_when_asked(daemon):
    across = COUNT.replace("cache = true", "cache.across_builds = true")
    for text, name, hits in ((COUNT, "apart", 0), (across, "across", 1)):
        daemon.run(text + "vars.n = 1", name, build="a")
        assert daemon.run(text + "vars.n = 1", name, build="b")["counts"]["cached"] == hits


def test_failures_are_not_cached_and_a_retried_success_is(daemon):
    sweep = """
        script = 'echo "$n" >> ran; [ "$n" = 1 ] || [ "$n$SWEEPD_ATTEMPT" = 21 ]'
        cache = true
        retry.failed = 1
        matrix.n = [1, 2, 3]
    """
    assert daemon.run(sweep)["flaky"] == 1
    assert ran(daemon) == ["1", "2", "2", "3", "3"]
    assert daemon.run(sweep)["counts"]["cached"] == 2
    assert ran(daemon) == ["3", "3"]


def test_entries_are_written_as_items_end(daemon):
    sweep = "script = '[ $n = 1 ] || sleep 99'\ncache = true\nmatrix.n = [1, 2]"
    run = daemon.submit(sweep)
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["succeeded"])
    assert [item["cached"] for item in plan(daemon)] == [True, False]


def test_a_hit_whose_files_are_gone_or_cut_is_a_miss(daemon):
    sweep = """
        script = 'echo "$n" >> ran; seq 50000 > "$SWEEPD_OUT/big"'
        outputs = ["big"]
        cache = true
        matrix.n = [0, 1, 2]
    """
    daemon.run(sweep)
    ran(daemon)
    gone, cut, _ = daemon.stored_files("big")
    gone.unlink()
    os.truncate(cut, 10)
    assert ["gone or damaged" in item["reason"] for item in plan(daemon)] == [True, True, False]
    daemon.run(sweep)
    assert ran(daemon) == ["0", "1"]
    assert daemon.run(sweep)["counts"]["cached"] == 3


@pytest.mark.parametrize(("status", "executions"), [(0, 1), (1, 2)])
def test_two_runs_that_want_one_key_run_it_once_unless_it_fails(daemon, status, executions):
    sweep = f"""
        script = 'echo x >> ran; until [ -e go ]; do sleep .05; done; exit {status}'
        cache = true
    """
    runs = [daemon.submit(sweep) for _ in range(2)]
    wait_for((daemon.folder / "ran").exists)
    wait_for(lambda: all(daemon.items(run) for run in runs))
    daemon.write("go", "")
    cached = [daemon.wait(run)["counts"]["cached"] for run in runs]
    assert (len(ran(daemon)), sum(cached)) == (executions, 2 - executions)


def test_fresh_and_max_age_replace_the_entry(daemon):
    sweep = "script = 'date +%s%N'\ncache = true"
    daemon.run(sweep)
    fresh = daemon.run(sweep, fresh=True)
    hit = daemon.run(sweep)
    assert (fresh["counts"]["cached"], daemon.items(hit["id"])[0]["cached_from"]) == (
        0,
        fresh["id"],
    )
    time.sleep(0.02)
    aged = daemon.run(sweep.replace("cache = true", "cache.max_age = '10ms'"))
    assert daemon.items(daemon.run(sweep)["id"])[0]["cached_from"] == aged["id"]


def test_a_fresh_failure_removes_the_old_success(daemon):
    sweep = "script = '[ ! -e broken ]'\ncache = true"
    daemon.run(sweep)
    daemon.write("broken", "")
    assert [daemon.run(sweep, fresh=fresh)["phase"] for fresh in (True, False)] == ["failed"] * 2


def test_a_hit_is_parsed_again_under_new_rules(daemon):
    daemon.run(COUNT + r"vars.n = 3" + "\nmetrics.m.regex = 'v=(\\d)'")
    run = daemon.run(COUNT + r"vars.n = 3" + "\nmetrics.m.regex = 'w=(\\d)'")
    metrics = {m["name"]: m["value"] for m in daemon.items(run["id"])[0]["metrics"]}
    assert (ran(daemon), metrics["m"]) == (["3"], 7)


@pytest.mark.parametrize("script", ["echo other > in", "echo other > in; printf first > in"])
def test_a_result_whose_input_changed_under_it_is_not_cached(daemon, script):
    sweep = f"script = '{script}'\ninputs = ['in']\ncache = true"
    daemon.write("in", "first")
    assert "inputs changed" in daemon.run(sweep)["warnings"][0]
    daemon.write("in", "first")
    assert daemon.run(sweep)["counts"]["cached"] == 0


def test_repetitions_are_separate_samples(daemon):
    daemon.run(COUNT + "vars.n = 1\nrepetitions = 2")
    run = daemon.run(COUNT + "vars.n = 1\nrepetitions = 5")
    assert (len(ran(daemon)), run["counts"]["cached"]) == (5, 2)
