"""The pages of a run with several stages."""

import pytest
from playwright.sync_api import expect

STAGES = """
[stages.first]
script = 'echo "first $n"; echo "$n" > "$SWEEPD_OUT/made"'
matrix.n = [0, 1, 2]
outputs = ["made"]

[stages.second]
needs = ["first"]
script = 'echo "second $m"; test "$m" = 0'
matrix.m = [0, 1]

[stages.third]
needs = ["second"]
script = 'true'
matrix.part = { glob = "*", after = "second" }
"""


@pytest.fixture(scope="module")
def run(site):
    return site.run(STAGES)["id"]


def test_a_runs_page_opens_at_the_stage_that_failed(site, page, run):
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator("#stages tbody a")).to_have_text(["first", "second", "third"])
    expect(page.locator("#stages [aria-current]")).to_have_text("second")
    expect(page.locator("#map .map a")).to_have_count(2)
    page.click("#failures >> text=item 1 of second")
    expect(page.locator("h1")).to_contain_text("Item 1 of second")
    expect(page.locator("pre.log")).to_have_text("second 1")


def test_links_keep_to_the_chosen_stage(site, page, run):
    page.goto(f"{site.url}/runs/{run}")
    page.click("#stages a >> text=first")
    page.click("#items .choices >> text=Succeeded")
    expect(page.locator("#items tbody tr")).to_have_count(3)
    page.locator("#map .map a").nth(2).click()
    page.click("#attempts a >> text=log")
    expect(page.locator("pre.log")).to_have_text("first 2")
    assert site.fetch(page.get_attribute("#outputs a", "href")).text == "2\n"


def test_a_stage_with_no_items_and_one_that_is_unknown(site, run):
    assert "Items of third" in site.fetch(f"/runs/{run}?stage=third").text
    assert site.fetch(f"/runs/{run}?stage=fourth").status_code == 404
    assert site.fetch(f"/runs/{run}/items/2?stage=second").status_code == 404


def test_a_search_opens_the_stage_that_has_a_match(site, page, run):
    page.goto(f"{site.url}/runs/{run}?q=n%3D2")
    expect(page.locator("#items h2")).to_contain_text("Items of first")
    expect(page.locator("#head")).to_contain_text("The command of first")
    expect(page.locator("#items tbody tr")).to_have_count(1)


def test_a_run_under_way_says_which_stage_it_is_in(site, page):
    sweep = """
        stages.fetch.script = 'true'
        stages.train = { needs = ["fetch"], script = 'sleep 600' }
        stages.score = { needs = ["train"], script = 'true' }
    """
    run = site.submit(sweep, "pipeline")
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator(".facts div", has_text="In stage")).to_have_text("In stagetrain")
    expect(page.locator("#stages .badge")).to_have_text(["succeeded", "running", "queued"])
    expect(page.locator("#stages tr").last).to_contain_text("waits for train")
    expect(page.get_by_label("Command")).to_have_text("sleep 600")
    site.post(f"/runs/{run}/cancel")


def test_each_start_of_a_service_links_to_its_log(site, page):
    sweep = """
        script = 'true'
        matrix.size = [1, 2]
        [services.db]
        script = 'echo up $size; touch up$size; exec sleep 600'
        ready = 'test -e up$size'
        for = ["size"]
    """
    page.goto(f"{site.url}/runs/{site.run(sweep, 'served')['id']}")
    expect(page.locator("#services tbody a")).to_have_text(["db 0", "db 1"])
    page.locator("#services tr", has_text="size=2").get_by_role("link").click()
    expect(page.locator("pre.log")).to_contain_text("up 2")
    expect(page.get_by_label("Command")).to_contain_text("exec sleep 600")
    page.locator("nav a").last.click()
    expect(page.locator("#services")).to_be_visible()


def test_a_lone_stage_is_never_named(site):
    plain = site.run("script = 'true'", "plain")["id"]
    text = site.fetch(f"/runs/{plain}").text
    assert 'id="stages"' not in text and "stage=" not in text
