"""Verdicts, retries, outputs and cancelling."""

import json

import pytest

from tests.support.daemon import is_alive, wait_for


def outcomes(item):
    return [attempt["outcome"] for attempt in item["attempts"]]


def test_a_failed_run_gives_every_item_its_turn_and_groups_errors(daemon):
    run = daemon.run("script = 'exit $((n < 3 ? 1 : n == 5 ? 2 : 0))'\nmatrix.n.range = [0, 7]")
    assert run["reason"] == "4 of 8 items failed: [0-2] exit code 1; [5] exit code 2"
    assert (run["phase"], run["counts"]["succeeded"], run["output_data"]) == ("failed", 4, None)


@pytest.mark.parametrize(("good", "phase"), [(7, "succeeded"), (6, "failed")])
def test_the_ratio_is_exact(daemon, good, phase):
    sweep = f"command = ['test', '${{{{ n }}}}', '-le', '{good}']\nmin_success_ratio = 0.07"
    assert daemon.run(sweep + "\nmatrix.n.range = [1, 100]")["phase"] == phase


def test_fail_fast_stops_once_the_minimum_is_out_of_reach(daemon):
    run = daemon.run("""
        command = ["false"]
        fail_fast = true
        parallelism = 1
        min_successes = 8
        matrix.n.range = [1, 10]
    """)
    assert (run["phase"], run["counts"]["failed"], run["counts"]["cancelled"]) == ("failed", 3, 7)


def test_a_cut_run_needs_no_more_successes_than_it_has_items(daemon):
    run = daemon.run("command = ['true']\nmin_successes = 5\nmatrix.n.range = [1, 9]", limit=2)
    assert run["phase"] == "succeeded"


def test_an_allowed_empty_sweep_succeeds(daemon):
    run = daemon.run("command = ['false']\nallow_empty = true\nmatrix.n = []")
    assert (run["phase"], run["counts"]["total"]) == ("succeeded", 0)


def test_retries_are_counted_apart_and_start_clean(daemon):
    run = daemon.run("""
        script = '''
        [ -z "$(ls "$TMPDIR")$(ls "$SWEEPD_OUT")" ] || exit 9
        touch "$TMPDIR/dirt" "$SWEEPD_OUT/dirt"
        echo "try $SWEEPD_ATTEMPT"
        exit $((SWEEPD_ATTEMPT == 1 ? 1 : 75))
        '''
        retry = { failed = 1, infra_failed = 1, exit_codes = [75] }
    """)
    assert outcomes(daemon.items(run["id"])[0]) == ["infra_failed", "failed", "infra_failed"]
    assert daemon.item_log(run["id"], attempt=1) == b"try 1\n"


def test_outputs_assemble_in_order_with_holes(daemon):
    sweep = """
        script = 'echo "{\\"n\\": $n}" > "$SWEEPD_OUT/output.json"; [ $n != 1 ]'
        min_successes = 2
        cache = true
        matrix.n = [0, 1, 2]
    """
    for _ in range(2):
        assert daemon.run(sweep)["output_data"] == [{"n": 0}, None, {"n": 2}]


def test_a_large_assembled_output_goes_to_storage(daemon):
    run = daemon.run("""script = 'echo "[$(seq -s, 9000)]" > "$SWEEPD_OUT/output.json"'""")
    [stored] = daemon.stored_files("outputs.json")
    assert (run["output_uri"], run["output_data"]) == (stored.as_uri(), None)
    assert json.loads(stored.read_text()) == [list(range(1, 9001))]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("script = 'true'\noutputs = ['*.xml']", "'*.xml' matches no file"),
        ("script = 'ln -s /etc/passwd \"$SWEEPD_OUT/x\"'\noutputs = ['x']", "matches no file"),
        ("script = 'ln -s /etc \"$SWEEPD_OUT/d\"'\noutputs = ['d/passwd']", "matches no file"),
        ("script = 'rmdir $SWEEPD_OUT; ln -s /etc $SWEEPD_OUT'\noutputs = ['passwd']", "no file"),
        ("script = 'mkfifo \"$SWEEPD_OUT/x\"'\noutputs = ['x']", "matches no file"),
        ("script = 'echo NaN > \"$SWEEPD_OUT/output.json\"'", "not valid JSON"),
        ("script = 'echo ms=-1'\nmetrics.ms = { regex = 'ms=(\\S+)', min = 0 }", "ms"),
        ("script = 'echo v=1; seq 999'\nlog_limit = 99\nmetrics.v.regex = 'v=(.)'", "log"),
    ],
)
def test_exit_0_without_what_was_promised_is_invalid(daemon, keys, reason):
    (item,) = daemon.items(daemon.run(keys)["id"])
    assert (item["phase"], outcomes(item), item["metrics"]) == ("failed", ["invalid"], [])
    assert reason in item["reason"]


def test_a_file_that_storage_refuses_blocks_no_other_and_stays_readable(daemon):
    daemon.write("state/storage/blocked", "a file where the sweep's folder would be")
    blocked = daemon.run("command = ['seq', '50000']", "blocked")
    daemon.run("command = ['seq', '50000']", "free")
    wait_for(lambda: list((daemon.state / "storage/free").rglob("log")))
    assert daemon.item_log(blocked["id"]).endswith(b"\n50000\n")


def test_a_missing_input_fails_its_own_item(daemon):
    daemon.write("a", "")
    for cache in ("true", "false"):
        sweep = (
            f"command = ['true']\ncache = {cache}\ninputs = ['${{{{ f }}}}']\nmatrix.f = ['b', 'a']"
        )
        items = daemon.items(daemon.run(sweep)["id"])
        assert [item["phase"] for item in items] == ["failed", "succeeded"]
        assert "'b' matches nothing" in items[0]["reason"]


def test_previous_is_the_last_success(daemon):
    sweep = """
        script = 'cat "$SWEEPD_PREVIOUS"; echo "$v" > "$SWEEPD_OUT/output.json"; [ "$v" != 2 ]'
        previous = true
        vars.v = 0
    """
    runs = [daemon.run(sweep, set={"v": v})["id"] for v in "123"]
    seen = [json.loads(daemon.item_log(run)).get("output") for run in runs]
    assert seen == [None, 1, 1]


def test_retry_keeps_successes_and_uses_the_stored_sweep(daemon):
    daemon.write("list", "1\n2\n3\n")
    first = daemon.run("script = 'echo $n >> ran; [ $n != 2 -o -e ok ]'\nmatrix.n.lines = 'list'")
    for name in ("ok", "list", "sweep.toml", "ran"):
        daemon.write(name, "")
    second = daemon.wait(daemon.post(f"/runs/{first['id']}/retry")["id"])
    assert (second["phase"], second["counts"]["cached"]) == ("succeeded", 2)
    assert (daemon.folder / "ran").read_text() == "2\n"


def test_cancel_survives_a_restart_and_starts_nothing(daemon):
    run = daemon.submit("""
        script = '[ $n = 0 ] || { echo $$ >> pids; sleep 99; }'
        retry.failed = 5
        matrix.n.range = [0, 4999]
    """)
    pids = daemon.folder / "pids"
    wait_for(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    assert daemon.post(f"/runs/{run}/cancel")["reason"] == "cancelling"
    record = daemon.restart().wait(run)
    assert (record["phase"], record["counts"]["succeeded"], record["counts"]["cancelled"]) == (
        "cancelled",
        1,
        4999,
    )
    assert [is_alive(pid) for pid in pids.read_text().split()] == [False, False]
    assert {item["phase"] for item in daemon.items(run)[1:]} == {"cancelled"}
