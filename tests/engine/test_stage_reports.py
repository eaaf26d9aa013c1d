from xml.etree.ElementTree import fromstring

SWEEP = """
[stages.unit]
script = '''echo '<testsuite><testcase name="u"><failure/></testcase></testsuite>' '''
parser = "junit"
matrix.n = [1, 2]

[stages.last]
script = '''echo '<testsuite><testcase name="m"/></testsuite>' '''
parser = "junit"
"""


def test_each_stage_has_its_own_junit_report_and_failed_tests(daemon):
    run = daemon.run(SWEEP)["id"]

    def cases(**query):
        report = fromstring(daemon.get(f"/runs/{run}/junit", **query))
        return [(suite.get("id"), case.get("name")) for suite in report for case in suite]

    assert cases() == [("0", "m")]
    assert cases(stage="unit") == [("0", "u"), ("1", "u")]
    assert not daemon.get(f"/runs/{run}/results").get("tests")
    failed = daemon.get(f"/runs/{run}/results", stage="unit")["tests"]["failed"]
    assert [(each["index"], each["name"]) for each in failed] == [(0, "u"), (1, "u")]
