"""What a sweep's page, the overview and the terminal say of its series."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("pages-series")


def load(site, sweep, **costs):
    """Import each benchmark's costs by build, with a little noise."""
    rows = "".join(
        f"v{n},time,{cost * (1 + (n * 7 + k) % 5 / 1000)},ms,{name}\n"
        for k, (name, each) in enumerate(costs.items())
        for n, cost in enumerate(each)
    )
    site.post(f"/sweeps/{sweep}/import", {"text": f"build,metric,value,unit,benchmark\n{rows}"})
    site.get(f"/sweeps/{sweep}/changes")


def test_a_tile_has_the_whole_open_change_and_an_address_that_lasts(page, site):
    twice, once = [100] * 20 + [150] * 20 + [165] * 20, [100] * 30 + [130] * 30
    load(site, "steps", once=once, twice=twice, undone=[100] * 20 + [300] * 20 + [90] * 20)
    page.goto(f"{site.url}/sweeps/steps")
    tiles = page.locator(".tiles a")
    said = [r"twice\s+\+6[45].\d% worse", r"once\s+\+(30|29).\d% worse", r"worse, then undone"]
    expect(tiles).to_have_text(list(map(re.compile, said)))
    history = site.cli("history", "steps").stdout
    assert history.startswith("time benchmark=twice")
    assert re.search(r"the open changes together: \+6[45].\d% worse", history)

    tiles.nth(1).click()
    for build in ("v20", "v40"):
        site.post("/sweeps/steps/accept", {"build": build})
    page.get_by_role("link", name="25 builds").click()
    expect(page.locator("#history h3 code")).to_have_text(["benchmark=once"])
    assert site.fetch("/sweeps/steps?series=time").status_code == 404


def test_an_outlier_is_not_folded_into_its_suite(page, site):
    usual = {f"b{n}": [100] * 20 + [110] * 20 for n in range(11)}
    load(site, "outlier", **usual, wild=[100] * 20 + [400] * 20)
    page.goto(f"{site.url}/sweeps/outlier")
    said = [r"wild\s+\+(300|299).\d%", r"the rest of the suite \(11 series\)\s+\+(10|9).\d%"]
    expect(page.locator("#changes tbody tr")).to_have_text(list(map(re.compile, said)))
    assert re.search(r"wild .*\+(300|299).\d%", site.cli("changes", "outlier").stdout)
    page.locator("#changes").get_by_role("link", name="wild").click()
    expect(page.locator("#history h3 code")).to_have_text(["benchmark=wild"])


@pytest.mark.parametrize("builds", [6, 60])
def test_a_jump_at_the_last_build_is_on_the_axis(page, site, builds):
    load(site, f"jump{builds}", a=[80] * builds + [539])
    page.goto(f"{site.url}/sweeps/jump{builds}")
    expect(page.locator("text.y").last).to_have_text("600 ms")
    expect(page.locator(".mark circle")).to_have_count(builds + 1)


def test_a_suspect_shows_in_the_overview_and_zero_has_no_percentage(page, site):
    load(site, "doubt", a=[100] * 30 + [300])
    load(site, "zero", a=[0] * 20 + [5] * 20)
    page.goto(site.url)
    expect(page.locator("#sweeps tr", has_text="doubt")).to_contain_text("1 suspect")
    assert re.search(r"benchmark=a \+(200|199)", site.cli("changes", "doubt").stderr)
    page.goto(f"{site.url}/sweeps/zero")
    expect(page.locator("#changes .badge")).to_have_text("from zero worse")
    assert "from zero" in site.cli("changes", "zero").stdout


def test_many_like_names_are_told_apart_linked_and_found(page, site):
    form = "tests/benchmarks/test_codec.py::TestRoundTrip::test_both[json-{}-with-a-schema-strict]"
    load(site, "alike", **{form.format(n): [100] * 3 for n in range(70)})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}/sweeps/alike")
    names = page.locator(".tiles .name")
    assert len(set(names.all_inner_texts())) == 48
    assert names.evaluate_all("all => all.every(name => name.scrollHeight <= name.clientHeight)")
    expect(page.locator("#other-series a")).to_have_count(22)
    page.get_by_label("Find a series").fill("JSON-69-")
    page.keyboard.press("Enter")
    expect(page.locator("#history h3 code")).to_have_text([f"benchmark={form.format(69)}"])
    assert "No series has" in site.fetch("/sweeps/alike?q=%25").text
