"""Finding an item, and reading a page while its run goes on or after it was cancelled."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.commits import Commits
from tests.support.daemon import wait_for

pytestmark = pytest.mark.xdist_group("pages-reading")

COST = "metrics.cost = { regex = 'cost=(.*)', better = 'lower' }\n"
TOP_OF_ITEMS = "document.getElementById('items').getBoundingClientRect().top"


def test_an_item_is_found_by_its_parameters_and_shows_its_command(page, site):
    names = [*(f"file{n}" for n in range(40)), "Größe 100%_x"]
    run = site.run(f"command = ['echo', '${{{{ line }}}}']\nmatrix.line = {names}")["id"]
    page.goto(f"{site.url}/runs/{run}")
    expect(page.get_by_label("Command")).to_have_text("echo '${{ line }}'")
    assert "echo '${{ line }}'" in site.cli("show", run).stdout
    box = page.get_by_label("Find items")
    box.fill("line=FILE")
    box.press("Enter")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#items tbody tr")).to_have_count(15)
    box.fill("100%_  größe")
    box.press("Enter")
    page.locator("#items tbody a").click()
    expect(page.get_by_label("Command")).to_have_text("echo 'Größe 100%_x'")
    assert "item has that in its parameters" in site.fetch(f"/runs/{run}?q=file_").text


def test_the_items_hold_still_while_failures_arrive(page, site):
    run = site.submit("""
        script = '''
        [ $n -gt 3 ] || exit 0
        until [ -e fail ]; do sleep 0.1; done; seq 20; exit $n
        '''
        matrix.n = { range = [1, 30] }
    """)
    page.set_viewport_size({"width": 900, "height": 500})
    page.goto(f"{site.url}/runs/{run}")
    page.get_by_label("Find items").fill("half typed")
    page.evaluate("document.getElementById('items').scrollIntoView()")
    top = page.evaluate(TOP_OF_ITEMS)
    site.write("fail", "")
    expect(page.locator("h1 .badge")).to_have_text("failed")
    assert page.locator("#failures").bounding_box()["height"] > 1000
    assert page.evaluate(TOP_OF_ITEMS) == pytest.approx(top, abs=2)
    expect(page.get_by_label("Find items")).to_have_value("half typed")


def cancel_when(site, run, mark):
    wait_for((site.folder / mark).exists)
    site.post(f"/runs/{run}/cancel")
    assert site.wait(run)["answer"] is None


def test_a_cancelled_comparison_shows_its_pairs_but_never_passes(page, site):
    script = "[ $SWEEPD_REPETITION -lt 4 ] || { touch held; sleep 600; }"
    sweep = f"script = '{script}; echo cost=$((SWEEPD_BUILD + SWEEPD_REPETITION))'\n{COST}"
    run = site.submit(sweep, mode="compare", base="1000", build="500")
    cancel_when(site, run, "held")
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator("#comparison")).to_contain_text("There is no verdict")
    expect(page.locator("#comparison tbody tr").first).to_contain_text(re.compile(r"-(49|50)\.\d%"))
    for side in ("base 1000", "head 500"):
        expect(page.locator("#items tbody")).to_contain_text(side)
    said = site.cli("results", run).stdout
    assert "500 against 1000: no verdict" in said and "candidate" not in said
    answer = site.get(f"/runs/{run}", details=1)["answer"]
    assert (answer["verdict"], answer["passes"], answer["is_partial"]) == ("undecided", False, True)


def test_a_cancelled_bisection_keeps_its_suspects(page, site):
    commits = Commits(site.folder).add(100, 101, 102, 103, 150, 151, 152, 153)
    hold = f"case $(cat cost) in 100|153) ;; *) touch {site.folder}/probing; sleep 600;; esac"
    sweep = f"script = '{hold}; echo cost=$(cat cost)'\nsource.git = 'repo'\n{COST}"
    run = site.submit(sweep, mode="bisect", base=commits[0], build=commits[-1])
    cancel_when(site, run, "probing")
    page.goto(f"{site.url}/runs/{run}")
    suspects = page.locator("#bisection p", has_text="Suspects")
    expect(suspects.locator("code")).to_have_text([commit[:12] for commit in commits[1:]])
    said = site.cli("results", run).stdout
    assert "Cost 150" in said.partition("Suspects")[2]
