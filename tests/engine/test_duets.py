import pytest

from sweepd.model.metrics.measures import duet_measures, only_computes, runs_for_fixed_time

WORK = """script = 'awk "BEGIN { for (i = 0; i < $SWEEPD_BUILD; i++) s += i }"'\n"""


def test_a_duet_is_judged_by_cpu_time_and_only_its_pairs_in_turn_have_wall_time(daemon):
    answer = daemon.json("compare", daemon.write("w.toml", WORK), 1, 1000000, "--duet", status=3)
    judged = {entry["metric"]: entry for entry in answer["comparisons"]}
    assert judged["cpu_time"]["verdict"] == "worse"
    items = daemon.items(answer["run"])
    untimed = [item for item in items if all(m["name"] != "wall_time" for m in item["metrics"])]
    assert len(untimed) == 2 * judged["cpu_time"]["pairs"] < len(items)


def test_a_longer_wait_is_worse_and_markdown_says_why(daemon):
    sweep = daemon.write("w.toml", "script = 'sleep $SWEEPD_BUILD'\nmetrics.wall_time.max = 60")
    flags = ["--duet", "--tolerance", "50%", "--format", "markdown"]
    said = daemon.cli("compare", sweep, 0, 0.3, *flags, status=3).stdout
    assert "Time in turn decides" in said


def test_time_gives_up_duets_for_commands_that_wait(daemon):
    # Of two turns, one that is slowed by the square of the ratio reverses the order.
    answer = daemon.json("time", "--duet", "-r", 2, "sleep 1", "sleep 0.1")
    assert (answer["metric"], answer["fastest"]) == ("wall_time", "sleep 0.1")
    assert "timed in turn" in answer["notes"][0]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("objective = 'wall_time'", "cannot judge wall_time"),
        ("metrics.wall_time.gate = true", "cannot judge wall_time"),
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
    ("wall", "cpu", "others", "expected"),
    [
        (1, 1, {"solo.cpu_wait": 0}, True),
        (4, 1, {"solo.cpu_wait": 3}, True),
        (1, 0.1, {"solo.cpu_wait": 0}, False),
        (1, 2, {"solo.cpu_wait": 0}, False),
        (0.1, 0.1, {"cpu_tick": 0.001}, True),
        (1, 0.1, {"cpu_tick": 0.001}, False),
    ],
)
def test_a_side_that_runs_alone_shows_whether_it_only_computes(wall, cpu, others, expected):
    assert only_computes({"solo.wall_time": wall, "solo.cpu_time": cpu, **others}) == expected


@pytest.mark.parametrize(
    ("alone", "shared", "is_fixed"),
    [
        ([(354, 120), (326, 110), (326, 120)], [(335, 98), (335, 108), (322, 131)], True),
        ([(205, 80), (196, 80), (261, 81)], [(229, 80), (218, 79), (225, 79)], False),
        ([(205, 80), (196, 80), (211, 81)], [(229, 80), (218, 79), (225, 79)], False),
    ],
)
def test_a_fixed_time_is_told_from_fixed_work_on_a_busy_host(alone, shared, is_fixed):
    """Each run is its wall time and its CPU time, in milliseconds."""
    in_turn = [
        {"wall_time": wall / 1e3, "cpu_time": cpu / 1e3, "cpu_wait": (wall - cpu) / 1e3}
        for wall, cpu in alone
    ]
    duets = [{"duet_time": wall / 1e3, "cpu_time": cpu / 1e3} for wall, cpu in shared]
    assert runs_for_fixed_time(in_turn, duets) == is_fixed
