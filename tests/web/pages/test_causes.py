"""The causes of a run's failures, on its page and in the terminal."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.daemon import executor_toml
from tests.support.ssh_host import SshHost, config_for

pytestmark = pytest.mark.xdist_group("pages-causes")

AROUND = """
    script = 'case $way in full) echo disk full;; key) echo KeyError;; after) exit 0;; esac; exit 1'
    steps.before = 'echo preparing; [ $way != before ] || { echo no database; exit 1; }'
    steps.after = 'echo cleaned up; [ $way != after ] || { echo still mounted; exit 1; }'
    matrix.way = ["full", "key", "silent", "before", "after"]
"""


@pytest.mark.parametrize("executor", ["local", "lab"])
def test_a_cause_is_what_the_step_that_failed_printed(new_site, tmp_path, executor):
    with SshHost(tmp_path / "one", "one") as host:
        lab = executor_toml("lab", "ssh", **config_for(tmp_path, host))
        with new_site(config=lab).start() as site:
            run = site.run(AROUND, executor=executor)["id"]
            causes = site.get(f"/runs/{run}/failures")
            assert "<code>no database</code>" in site.fetch(f"/runs/{run}").text
    said = ["disk full", "KeyError", "", "no database", "still mounted"]
    assert [(cause["count"], cause["said"]) for cause in causes] == [(1, each) for each in said]
    assert causes[0]["log"] == ["preparing", "disk full"]


def test_a_cause_shows_however_many_items_failed_before_it(page, site):
    run = site.run("""
        script = '[ $n -le 1100 ] && echo disk full || echo KeyError; exit 1'
        matrix.n = { range = [1, 1150] }
    """)["id"]
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator(".cause > p:first-child")).to_have_text(
        ["1,100 items exit code 1 disk full", "50 items exit code 1 KeyError"]
    )
    said = site.cli("wait", run, status=1).stderr
    assert re.findall(r"^([\d,]+) failed: ", said, re.M) == ["1,100", "50"]


def test_a_failed_build_comes_first_and_no_word_is_doubled(page, site):
    sweep = """
        command = ["true"]
        steps.build = 'echo no compiler; exit 1'
        matrix.n = { range = [1, 600] }
    """
    run = site.run(sweep)["id"]
    site.cli("report", run, "report.html")
    slow = site.run("command = ['sleep', '600']\ntimeout = 0.1")["id"]
    for address in (f"{site.url}/runs/{run}", (site.folder / "report.html").as_uri()):
        page.goto(address)
        expect(page.locator("section").first).to_contain_text("no compiler")
        assert not re.search(r"\b([a-z_]+) \1\b", page.locator("#items").inner_text())
    assert not re.search(r"cancelled.*cancelled", site.cli("items", run).stdout)
    page.goto(f"{site.url}/runs/{slow}")
    expect(page.locator("#items tbody")).to_contain_text("timed_out still running")
