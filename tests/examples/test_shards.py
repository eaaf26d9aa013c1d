import json
from xml.etree import ElementTree


def failures_in(report):
    cases = list(ElementTree.fromstring(report).iter("testcase"))
    assert len(cases) == len({case.get("name") for case in cases}) == 11
    return [case.get("name") for case in cases if case.find("failure") is not None]


def test_only_the_changed_suite_reruns_and_its_failures_are_merged(example):
    daemon = example("shards")
    daemon.cli("run", "tests.toml", "--build", "first")
    daemon.cli("outputs", "last", "reports", "--stage", "merge")
    assert failures_in((daemon.folder / "reports/0/junit.xml").read_text()) == []

    daemon.write("dates/years.py", "def is_leap(year):\n    return year % 4 == 0\n")
    told = daemon.cli("run", "tests.toml", "--build", "second", status=1).stderr
    assert "test_leap_years[1900-False]" in told
    report = daemon.cli("results", "last", "--stage=test", "--format=junit").stdout
    assert failures_in(report) == ["test_leap_years[1900-False]"]
    shards = daemon.get("/runs/2/items", stage="test")
    assert [(item["cached"], len(item["attempts"])) for item in shards] == [
        (True, 0),
        (True, 0),
        (False, 2),
    ]
    by_hand = daemon.cli("shell", "last", 2, "--stage=test", "--", "sweepd-item", status=1)
    assert "test_leap_years[1900-False]" in by_hand.stdout


def test_a_test_that_was_slow_gets_a_shard_to_itself(example):
    daemon = example("shards")
    daemon.cli("run", "tests.toml", "--only", "suite=text")
    seconds = json.loads((daemon.folder / "durations.json").read_text())
    slow = "test_any_white_space_parts_words[3-tab]"
    seconds[f"text.test_words.{slow}"] += 1000
    daemon.write("durations.json", json.dumps(seconds))
    daemon.write("text/words.py", "def count_words(words):\n    return len(words.split())\n")

    daemon.cli("run", "tests.toml", "--only", "suite=text")
    daemon.cli("outputs", "last", "reports", "--stage", "split")
    assert (daemon.folder / "reports/0/0.txt").read_text() == f"text/test_words.py::{slow}\n"
