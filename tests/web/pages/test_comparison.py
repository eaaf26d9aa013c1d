"""The page of a comparison of many benchmarks."""

import pytest
from playwright.sync_api import expect

from tests.support import listed_harness
from tests.support.commits import Commits
from tests.support.listed_harness import commit_suite

LONG = "tests/benchmarks/test_codec.py::TestRoundTrip::test_both[json-" + "with-a-schema-" * 4 + "]"


@pytest.fixture
def site(new_site, tmp_path_factory):
    site = new_site()
    site.env["PYTHONPATH"] = listed_harness.install(tmp_path_factory.mktemp("plugin"))
    with site.start():
        yield site


def compare(site, before, after):
    commits = Commits(site.folder)
    base, head = commit_suite(commits, before), commit_suite(commits, after)
    sweep = f'source.git = "{commits.path}"\nsuite.harness = "listed"'
    return site.run(sweep, mode="compare", base=base, build=head)


def test_a_benchmark_that_fails_in_the_head_is_not_called_undecided(page, site):
    run = compare(site, {"good": 1, "bad": 1}, {"good": 1, "bad": "sh exit 1"})
    page.goto(f"{site.url}/runs/{run['id']}")
    expect(page.locator("h1 .badge")).to_have_text(["succeeded", "a benchmark failed"])
    assert "a benchmark failed" in site.fetch("/").text


def test_the_changed_benchmarks_stand_out_with_their_pairs(page, site):
    steady = {f"test_{number}": 1 for number in range(20)}
    run = compare(site, steady | {LONG: 1, "gone": 1}, steady | {LONG: 1.2, "new": 1})
    page.set_viewport_size({"width": 375, "height": 800})
    page.goto(f"{site.url}/runs/{run['id']}")
    rows = page.locator("#comparison tbody tr:visible")
    expect(rows.locator(".badge")).to_have_text(["worse", "missing", "added"])
    expect(rows.first).to_contain_text(LONG)
    (slower,) = (each for each in run["answer"]["comparisons"] if each["verdict"] == "worse")
    expect(rows.first.locator(".pair")).to_have_count(slower["pairs"])
    expect(page.locator(".tally")).to_have_text("20 others within 5%.")
    page.locator("#other-rows summary").click()
    expect(rows.filter(has_text="within")).to_have_count(20)
    expect(page.locator("#comparison .mark")).to_have_count(21)
    expect(page.locator("#comparison .mark.bad")).to_contain_text(LONG)
    rows.first.get_by_role("link").click()
    expect(page.locator(".benchmark")).to_be_in_viewport()
    expect(page.locator(".benchmark .mark")).to_have_count(2 * slower["pairs"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_label("Find a benchmark").fill("test_19")
    page.keyboard.press("Enter")
    expect(rows.locator(".badge")).to_have_text(["within"])
    expect(page.locator(".benchmark h2")).to_contain_text("test_19")
    assert sum(item["params"]["benchmark"] == "new" for item in site.items(run["id"])) == 2
    (listed,) = site.json("list")
    assert len(listed["answer"]["comparisons"]) == 1 and listed["answer"]["omitted"]
