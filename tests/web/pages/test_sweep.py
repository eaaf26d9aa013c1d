import itertools
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.servers import free_port

pytestmark = pytest.mark.xdist_group("pages-sweep")

COST = "metrics.cost = { regex = 'cost=(.*)', unit = 'seconds', better = 'lower' }\n"


def test_a_change_is_marked_at_its_build_and_leads_to_its_run(page, site):
    older = "".join(f"v{n},cost,{10 + n % 3 / 100},s\n" for n in range(20))
    site.post("/sweeps/nightly/import", {"text": f"build,metric,value,unit\n{older}"})
    sweep = f"command = ['echo', 'cost=15']\n{COST}"
    runs = [site.run(sweep, "nightly", build=f"v{n}")["id"] for n in range(20, 28)]
    site.get("/sweeps/nightly/changes")
    page.goto(site.url)
    expect(page.locator("#sweeps tr", has_text="nightly")).to_contain_text("1 worse")
    page.locator("#sweeps").get_by_role("link", name="nightly").click()
    expect(page.locator("#changes tbody tr")).to_have_text(
        re.compile(rf"v20\s*cost\s*\+49.\d% worse.*open\s*run {runs[0]}", re.DOTALL)
    )
    chart = page.locator(".chart").first
    expect(chart.locator(".mark")).to_have_count(28)
    dot = chart.locator(".mark", has_text="v20: 15.0 s").locator("circle")
    assert chart.locator(".flag.bad line").get_attribute("x1") == dot.get_attribute("cx")
    chart.locator(".flag text").click()
    expect(page).to_have_url(f"{site.url}/runs/{runs[0]}")
    site.post("/sweeps/nightly/accept", {"build": "v20"})
    page.goto(f"{site.url}/sweeps/nightly?metric=cost&builds=25")
    expect(page.locator("#changes")).to_contain_text("accepted")
    expect(page.locator(".flag.plain")).to_have_count(1)
    expect(page.locator(".mark")).to_have_count(25)


def test_an_old_change_a_spike_and_a_suspect_all_show_on_a_phone(page, site):
    costs = [100] * 40 + [150] * 120
    costs[100], costs[-1] = 15_000, 200
    rows = "".join(f"nightly-release-2026-{n:03},cost,{cost},ms\n" for n, cost in enumerate(costs))
    site.post("/sweeps/old/import", {"text": f"build,metric,value,unit\n{rows}"})
    site.get("/sweeps/old/changes")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}/sweeps/old")
    expect(page.locator("#changes .badge")).to_have_text(["+33.3% suspect", "+50.0% worse"])
    expect(page.locator(".flag text")).to_have_text(["+50.0% worse", "+33.3% suspect"])
    expect(page.locator("text.y").last).to_have_text("200 ms")
    expect(page.locator(".mark", has=page.locator(".beyond"))).to_contain_text("100: 15.0 s")
    boxes = [text.bounding_box() for text in page.locator(".x text:visible").all()]
    assert len(boxes) > 1
    assert all(right["x"] > left["x"] + left["width"] for right, left in itertools.pairwise(boxes))
    page.get_by_role("link", name="25 builds").click()
    expect(page.locator(".flag.bad text")).to_have_text("← +50.0% worse")


def test_a_new_machine_under_a_whole_suite_is_one_row_and_shows_in_each_plot(page, site):
    files = {
        str(n): {
            "commit_hash": f"c{n}",
            "date": n,
            "params": {"cpu": "Xeon" if n < 20 else "EPYC <b>"},
            "results": {f"time_{k}": (1 if n < 20 else 1.5) + n * k % 3 / 500 for k in range(6)},
        }
        for n in range(40)
    }
    site.post("/sweeps/moved/import", {"text": json.dumps({"files": files})})
    site.get("/sweeps/moved/changes")
    page.goto(f"{site.url}/sweeps/moved")
    expect(page.locator("#changes tbody tr")).to_have_text(
        re.compile(r"c20\s*the whole suite \(6 series\).*the machine changed", re.DOTALL)
    )
    expect(page.locator(".chart").first.locator(".key")).to_have_text(["Xeon", "EPYC <b>"])
    expect(page.locator("#suite h2")).to_contain_text("6 worse")
    page.locator("#suite a", has_text="time_4").click()
    expect(page.locator("#history h3").first).to_contain_text("time_4")


def test_many_series_come_a_few_at_a_time(page, site):
    rows = "".join(f"v1,cost,1,{n}\n" for n in range(10))
    site.post("/sweeps/wide/import", {"text": f"build,metric,value,n\n{rows}"})
    page.goto(f"{site.url}/sweeps/wide")
    expect(page.locator(".chart")).to_have_count(8)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("h3 code")).to_have_text(["n=8", "n=9"])


def test_the_overview_goes_from_empty_to_busy_by_itself(page, new_site):
    with new_site().start() as site:
        page.goto(site.url)
        expect(page.locator("#sweeps")).to_contain_text("No sweeps yet")
        expect(page.locator("#live")).to_contain_text("Nothing is running")
        expect(page.locator("#executors tbody")).to_contain_text("no errors")
        cron = "triggers = [{ type = 'cron', schedule = '0 3 1 1 *' }]"
        site.write("watched/yearly.toml", f"command = ['true']\n{cron}")
        site.write("watched/typo.toml", "comand = ['true']")
        site.submit("script = '[ $n = 1 ] || sleep 600'\nmatrix.n = [1, 2]", "slow")
        expect(page.locator("#live")).to_contain_text("1 of 2 succeeded, 1 running")
        expect(page.locator("#sweeps")).to_contain_text("did you mean 'command'?")
        expect(page.locator("#sweeps")).to_contain_text(
            re.compile(r"next \d{4}-01-01 03:00:00 UTC")
        )
        page.get_by_role("link", name="yearly").click()
        expect(page.locator("#history")).to_contain_text("No history yet")
        expect(page.locator("#runs")).to_contain_text("No runs yet")


def test_an_executor_that_cannot_be_reached_shows_as_failing(page, new_site):
    farm = f"type = 'swarming'\npool = 'p'\nserver = 'http://127.0.0.1:{free_port()}'"
    with new_site() as site:
        site.configure(f"{site.config.read_text()}\n[executors.farm]\n{farm}")
        site.start().submit("command = ['true']\nexecutor = 'farm'")
        page.goto(site.url)
        expect(page.locator("#executors tr", has_text="farm")).to_contain_text("failing")
        expect(page.locator("#executors tr", has_text="local")).to_contain_text("no errors")
        site.kill()  # a cancellation would wait for the backend
