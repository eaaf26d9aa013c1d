from xml.etree import ElementTree


def test_only_the_changed_suite_reruns_and_its_failures_are_merged(example):
    def merged():
        report = ElementTree.fromstring(daemon.cli("results", "last", "--format=junit").stdout)
        cases = {case.get("name"): case.find("failure") for case in report.iter("testcase")}
        assert len(cases) == len(list(report.iter("testcase"))) == 11
        return [name for name, failure in cases.items() if failure is not None]

    daemon = example("shards")
    daemon.cli("run", "tests.toml", "--build", "first")
    assert merged() == []

    daemon.write("dates/years.py", "def is_leap(year):\n    return year % 4 == 0\n")
    told = daemon.cli("run", "tests.toml", "--build", "second", status=1).stderr
    assert "test_leap_years[1900-False]" in told
    assert merged() == ["test_leap_years[1900-False]"]
    assert [(item["cached"], len(item["attempts"])) for item in daemon.items(2)] == [
        (True, 0),
        (True, 0),
        (False, 2),
    ]
    by_hand = daemon.cli("shell", "last", 2, "--", "sweepd-item", status=1)
    assert "test_leap_years[1900-False]" in by_hand.stdout
