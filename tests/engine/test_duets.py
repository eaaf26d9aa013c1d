import pytest

from sweepd.model.metrics.duets import duet_measures, duet_warnings
from sweepd.model.metrics.metric import Metric

WORK = """script = 'awk "BEGIN { for (i = 0; i < $SWEEPD_BUILD; i++) s += i }"'\n"""


def test_a_duet_is_judged_by_cpu_time_and_shows_no_wall_time(daemon):
    answer = daemon.json("compare", daemon.write("w.toml", WORK), 1, 1000000, "--duet", status=3)
    assert [entry["metric"] for entry in answer["comparisons"]] == ["cpu_time"]
    names = {metric["name"] for item in daemon.items(answer["run"]) for metric in item["metrics"]}
    assert "wall_time" not in names


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("objective = 'wall_time'", "cannot judge wall_time"),
        ("metrics.wall_time.max = 9\nmetrics.max_rss.gate = true", "cannot judge wall_time"),
        ("locks = ['db']", "drop the locks or the duet"),
    ],
)
def test_a_duet_that_cannot_work_is_refused(daemon, keys, cause):
    sweep = daemon.write("w.toml", f"{WORK}{keys}\ncompare.duet = true")
    assert cause in daemon.cli("compare", sweep, 1, 2, status=2).stderr


def test_a_side_that_ran_alone_gives_no_time():
    times = {"wall_time": 2, "cpu_time": 1}
    assert duet_measures(times, has_partner=True) == {"duet_time": 2, "cpu_time": 1}
    assert duet_measures(times, has_partner=False) == {"duet_time": 2}


@pytest.mark.parametrize(
    ("solo", "duet", "expected"),
    [
        ((1, 1, 0), (2, 1), ""),
        ((4, 1, 3), (5, 1), ""),
        ((1, 1, 0), (1.6, 0.8), ""),
        ((1, 1, 0), (1.15, 0.8), ""),  # over twice its partner's work, and slow when alone
        ((1, 0.1, 0), (1.1, 0.1), "waiting"),
        ((1, 2, 0), (4, 2), "several cores"),
        ((1, 1, 0), (1.02, 0.5), "fixed time"),
    ],
)
def test_what_a_duet_cannot_see_brings_a_warning(solo, duet, expected):
    names = ["solo.wall_time", "solo.cpu_time", "solo.cpu_wait", "duet_time", "cpu_time"]
    warnings = list(duet_warnings(dict(zip(names, solo + duet, strict=True)), []))
    assert [expected in warning for warning in warnings] == [True] * bool(expected)


def test_a_time_that_the_command_prints_brings_a_warning():
    assert not list(duet_warnings({}, [Metric("cpu_time", 1, "seconds", "lower")]))
    assert "wall clock" in next(duet_warnings({}, [Metric("speed", 1, "1/s", "higher")]))


def test_a_remote_host_s_coarse_clock_and_unexplained_wait_bring_warnings():
    def warnings(cpu, wall, tick):
        solo = {"solo.cpu_time": cpu, "solo.wall_time": wall, "duet_time": 2 * wall}
        return " ".join(duet_warnings({**solo, "cpu_time": cpu, "cpu_tick": tick}, []))

    assert warnings(0.1, 0.1, 0.001) == ""
    assert "steps of 10 ms" in warnings(0.1, 0.1, 0.01) and "add bash" in warnings(0.1, 0.1, 0.01)
    assert "unless that is because the host is busy" in warnings(0.1, 1, 0.001)
