"""No run mixes the results of two makings of a build."""

SWEEP = """
script = 'test ! -e ../broken$n; echo "cost=$(cat "$SWEEPD_BUILT/made")"'
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
matrix.n = [1, 2]
steps.build = 'cp ../unseen "$SWEEPD_BUILT/made"'
"""


def costs(daemon, run):
    return [daemon.item_log(run["id"], index).split()[-1] for index in (0, 1)]


def test_a_cached_result_of_a_replaced_build_is_a_miss(daemon):
    text = f"cache = true\n{SWEEP}"
    daemon.write("unseen", "1")
    daemon.run(text, "project/sweep")
    daemon.write("unseen", "2")
    daemon.run(text, "project/sweep", rebuild=True, only={"n": ["1"]})
    assert daemon.json("plan", "project/sweep.toml")["counts"]["cached"] == 1
    run = daemon.run(text, "project/sweep")
    assert (costs(daemon, run), run["counts"]["cached"]) == ([b"cost=2"] * 2, 1)


def test_a_retry_keeps_no_figure_of_a_replaced_build(daemon):
    daemon.write("unseen", "1")
    broken = daemon.write("broken2", "")
    first = daemon.run(SWEEP, "project/sweep")["id"]
    broken.unlink()
    assert daemon.json("retry", first)["counts"]["cached"] == 1
    daemon.write("unseen", "2")
    daemon.run(SWEEP, "project/sweep", rebuild=True)
    assert costs(daemon, daemon.json("retry", first)) == [b"cost=2"] * 2
