import pytest

SWEEP = """
script = 'grep good "$f"'
inputs = ["${{ f }}"]
matrix.f = ["a", "b", "c"]
"""


def retry(daemon, run, text=None):
    body = text and {"text": text, "path": str(daemon.write("sweep.toml", text))}
    return daemon.wait(daemon.post(f"/runs/{run['id']}/retry", body)["id"])


def outcomes(daemon, run):
    return ["kept" if item["cached"] else item["phase"] for item in daemon.items(run["id"])]


@pytest.mark.parametrize("extra", ["", "cache = true", "steps.setup = 'touch a b c'"])
def test_a_success_whose_input_changed_runs_again(daemon, extra):
    for name, text in {"a": "good", "b": "good", "c": "evil"}.items():
        daemon.write(name, text)
    first = daemon.run(SWEEP + extra)
    daemon.write("b", "evil")
    daemon.write("c", "good")
    second = retry(daemon, first)
    assert outcomes(daemon, second) == ["kept", "failed", "succeeded"]
    assert "inputs have changed" in second["warnings"][0]
    daemon.write("a", "good too")
    assert outcomes(daemon, retry(daemon, second)) == ["succeeded", "failed", "kept"]


def test_an_input_that_its_item_used_up_has_not_changed(daemon):
    for name in "ab":
        daemon.write(name, "")
    first = daemon.run(SWEEP.replace("grep good", "rm"))
    daemon.write("c", "")
    assert outcomes(daemon, retry(daemon, first)) == ["kept", "kept", "succeeded"]


def test_an_edited_file_is_pointed_out_and_taken_on_request(daemon):
    text = "script = 'echo size=$n$v; test $n != 2'\nmatrix.n = [1, 2, 3]\nvars.v = 0\n"
    first = daemon.run(text, set={"v": "5"})
    assert retry(daemon, first)["warnings"] == []
    edited = text.replace("!= 2", "!= 1").replace("[1, 2, 3]", "[3, 4, 2, 1]")
    daemon.write("sweep.toml", edited + "metrics.size.regex = 'size=(\\d+)'")
    assert "sweepd retry 1 --with" in daemon.cli("retry", 1, status=1).stderr
    done = daemon.json("retry", 1, "--with", "sweep.toml")
    assert outcomes(daemon, done) == ["kept", "succeeded", "succeeded", "kept"]
    sizes = [
        m["value"] for i in daemon.items(done["id"]) for m in i["metrics"] if m["name"] == "size"
    ]
    assert sizes == [35, 45, 25, 15]
    refusal = daemon.http.post("/runs/1/retry", json={"text": "comand = 1"})
    assert "comand: unknown key" in refusal.json()["error"]


def test_figures_from_before_and_after_an_edit_are_not_mixed_in_silence(daemon):
    text = "script = 'test $n = 1'\ncandidates.n = [1, 2]\nvars.size = 10\n"
    first = daemon.run(text)
    assert retry(daemon, first, text + "timeout = 60")["warnings"] == []
    [warning] = retry(daemon, first, text.replace("10", "99") + "steps.before = ':'")["warnings"]
    assert "before the change to steps.before, vars;" in warning


def test_listing_another_input_does_not_lose_the_successes(daemon):
    for name in ("a", "b", "tool"):
        daemon.write(name, "good")
    first = daemon.run(SWEEP)
    daemon.write("c", "good")
    second = retry(daemon, first, SWEEP.replace('}}"]', '}}", "tool"]'))
    assert outcomes(daemon, second) == ["kept", "kept", "succeeded"]
    daemon.write("tool", "newer")
    assert outcomes(daemon, retry(daemon, second)) == ["kept", "kept", "succeeded"]


def test_a_run_whose_first_items_all_fail_gives_up(daemon):
    text = "matrix.n.range = [1, 40]\nparallelism = 1\ngive_up_after = 3\nmin_successes = 1\n"
    stopped = daemon.run(text + "script = 'false'")
    assert stopped["phase"] == "failed" and "(give_up_after)" in stopped["reason"]
    assert 3 <= stopped["counts"]["failed"] < 10
    assert daemon.run(text + "script = 'test $n = 2'")["counts"]["failed"] == 39
