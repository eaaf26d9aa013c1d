import re
import subprocess

import pytest
from playwright.sync_api import expect

from sweepd.analysis.phrases import seconds_taken
from tests.support.commits import Commits
from tests.support.daemon import wait_for

pytestmark = pytest.mark.xdist_group("pages-run")

COST = "metrics.cost = { regex = 'cost=(.*)', unit = 'seconds', better = 'lower' }\n"


def show(page, site, run):
    assert page.goto(f"{site.url}/runs/{run['id']}").ok


def value_of(dot, ticks):
    """What a reader would take the dot's value to be, from the ticks around it."""

    def middle(shape):
        box = shape.bounding_box()
        return box["x"] + box["width"] / 2

    first, last = ticks.first, ticks.last
    low, high = (float(re.match(r"[-+.\d]+", tick.text_content())[0]) for tick in (first, last))
    return round(
        low + (high - low) * (middle(dot) - middle(first)) / (middle(last) - middle(first))
    )


def test_candidates_are_ranked_and_drawn_where_the_axis_says(page, site):
    script = """script = '[ $ms != 5 -o $SWEEPD_REPETITION = 0 ]
        echo "cost=$((ms + SWEEPD_REPETITION * 2)) ms"'""".replace("\n", ";")
    sweep = f"{script}\n{COST}repetitions = 3\nmin_successes = 1\ncandidates.ms = [60, 21, 5, 20]"
    show(page, site, site.run(sweep))
    expect(page.locator(".winner")).to_have_text(re.compile("Best: ms=20, but .* from 1 other"))
    rows = page.locator(".intervals tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(
        ["ms=20 best", "ms=21 tied", "ms=60", "ms=5 2 failed"]
    )
    expect(rows.first).to_contain_text("17.5 ms to 27.5 ms")
    expect(page.locator("th.plot")).to_contain_text("cost, lower is better")
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        ticks = page.locator(".scale text")
        assert [value_of(dot, ticks) for dot in rows.locator("circle").all()] == [22, 23, 62, 5]


def test_failures_are_grouped_and_the_map_agrees_with_the_table(page, site):
    sweep = """
        script = '''
        echo "about $n"
        case $n in 1|2|5) exit 3;; 3) exit 0;; 4) exit 75;; esac
        echo cost=1
        '''
        cache = true
        retry = { exit_codes = [75], infra_failed = 1 }
        matrix.n = { range = [0, 6] }
    """
    site.run(sweep + COST, only={"n": ["0"]})
    show(page, site, site.run(sweep + COST))
    outcomes = ["cached", "failed", "failed", "invalid", "infra_failed", "failed", "succeeded"]
    cells = page.locator(".map a")
    tips = [cell.get_attribute("title") for cell in cells.all()]
    assert tips == [f"item {n}: {outcome}" for n, outcome in enumerate(outcomes)]
    expect(page.locator("#items .badge")).to_have_text(outcomes)
    signs = cells.evaluate_all("all => all.map(a => getComputedStyle(a, '::before').content)")
    assert len(set(signs)) == len(set(outcomes))
    expect(page.locator(".cause")).to_have_count(3)
    expect(page.locator(".cause").first).to_have_text(
        re.compile(
            r"3 items exit code 3 about 1\s+Items 1-2, 5\s+item 1 n=1.*item 5 n=5", re.DOTALL
        )
    )
    page.get_by_role("link", name="Failed", exact=True).click()
    expect(page.locator("#items td:first-child")).to_have_text(["1", "2", "3", "4", "5"])
    cells.nth(4).click()
    expect(page.locator("#attempts .badge")).to_have_text(["infra_failed"] * 2)


def test_a_large_run_hides_no_failure_and_fetches_its_results_later(page, site):
    sweep = """
        script = 'echo cost=1; case $n in 1) exit 1;; 0|2) ;; *) sleep 600;; esac'
        matrix.n = { range = [0, 20000] }
    """
    run = site.submit(sweep + COST)
    wanted = {"succeeded": 2, "failed": 1}.items()
    wait_for(lambda: wanted <= site.get(f"/runs/{run}")["counts"].items())
    site.post(f"/runs/{run}/cancel")
    show(page, site, site.wait(run))
    cells = page.locator(".map a")
    expect(cells).to_have_count(401)
    expect(cells.first).to_have_attribute(
        "title", "items 0-49: 1 failed, 47 cancelled, 2 succeeded"
    )
    expect(cells.first).to_have_class("bad")
    expect(cells.last).to_have_attribute("title", "item 20000: cancelled")
    expect(page.locator(".legend")).to_contain_text("19,998 cancelled")
    assert 'class="whisker' not in site.fetch(f"/runs/{run}").text
    expect(page.locator(".whisker")).to_have_count(2)
    expect(page.locator("#results")).to_contain_text("Only the first workloads are shown")
    cells.nth(2).click()
    expect(cells).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#items td:first-child")).to_have_text(list(map(str, range(125, 150))))
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_tuning_shows_each_trial_and_the_best_so_far(page, site):
    script = """script = '[ $x != 2 ]; echo "cost=$x"'\n"""
    show(page, site, site.run(f"{script}{COST}tune = {{ trials = 3, space.x = [1, 2, 3] }}"))
    tips = sorted(tip.partition(", ")[2] for tip in page.locator(".mark title").all_text_contents())
    assert tips == ["x=1: 1.00 s", "x=2: -, failed", "x=3: 3.00 s"]
    expect(page.locator(".mark circle")).to_have_count(2)
    expect(page.locator(".winner")).to_have_text("Best: x=1")
    line = page.locator("polyline").get_attribute("points").split()
    lowest = max(float(dot.get_attribute("cy")[:-1]) for dot in page.locator(".mark circle").all())
    assert float(line[-1].split(",")[1]) == lowest


def test_a_comparison_shows_its_change_and_a_failed_one_no_verdict(page, site):
    sweep = f"""script = 'echo "cost=$((SWEEPD_BUILD))"; [ $SWEEPD_BUILD != 0 ]'\n{COST}"""
    show(page, site, site.run(sweep, mode="compare", base="100", build="120"))
    expect(page.locator("h1 .badge")).to_have_text(["succeeded", "worse"])
    row = page.locator("#comparison tbody tr").first
    expect(row).to_contain_text("+20.0%")
    assert value_of(row.locator("circle"), page.locator(".scale text")) == 20
    show(page, site, site.run(sweep, mode="compare", base="100", build="0"))
    expect(page.locator("h1 .badge")).to_have_text(["failed"])
    expect(page.locator("#comparison")).to_contain_text("There is no verdict")


def test_a_bisection_marks_its_culprit(page, site):
    history = """
        git init -q -b main repo; cd repo
        for cost in 10 10 15 15; do
            echo cost=$cost > cost; git add cost
            git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -m $cost
        done
        git rev-list --reverse main
    """
    commits = subprocess.check_output(["sh", "-ec", history], cwd=site.folder, text=True).split()
    sweep = f"command = ['cat', 'cost']\nsource = {{ git = 'repo', branch = 'main' }}\n{COST}"
    show(page, site, site.run(sweep, mode="bisect", base=commits[0], build=commits[3]))
    expect(page.locator(".winner")).to_contain_text(f"The culprit is {commits[2]}")
    dot = page.locator(".mark", has_text=commits[2][:12]).first.locator("circle")
    assert page.locator(".flag line").first.get_attribute("x1") == dot.get_attribute("cx")
    expect(page.locator(".flag text")).to_have_text(
        [f"culprit {commits[2][:7]}", f"parent {commits[1][:7]}"]
    )
    assert commits[2][:12] in page.locator(".x text").all_text_contents()


def test_a_failed_setup_shows_its_log(page, site):
    show(page, site, site.run("command = ['true']\nsteps.setup = 'echo no compiler; exit 1'"))
    expect(page.locator("#steps pre")).to_have_text("no compiler")
    page.get_by_role("link", name="setup").click()
    expect(page.locator("pre.log")).to_have_text("no compiler")
    expect(page.locator("#head")).to_contain_text(re.compile("failed.*exit code 1", re.DOTALL))


def test_a_live_page_follows_the_run_and_says_when_it_cannot(page, new_site):
    sweep = f"""
        script = 'until [ $n = 1 -o -e go ]; do sleep 0.1; done; echo cost=$n'
        candidates.n = [1, 2]
        parallelism = 2
        {COST}
    """
    with new_site().start() as site:
        run = site.submit(sweep)
        wait_for(lambda: site.get(f"/runs/{run}")["counts"]["succeeded"])
        page.goto(f"{site.url}/runs/last")
        expect(page.locator(".winner")).to_contain_text("Leading so far: n=1")
        page.get_by_text("All metrics").click()
        site.kill()
        expect(page.locator("#stale")).to_contain_text("the daemon does not answer")
        site.write("go", "")
        site.start().run("command = ['true']", "newer")
        expect(page.locator("h1")).to_have_text(f"sweep run {run} succeeded")
        expect(page.locator(".winner")).to_contain_text("No best: the data cannot tell n=1")
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("#metrics-1")).to_have_attribute("open", "")


def test_the_best_is_chosen_from_all_candidates_whatever_the_limit(site):
    run = site.run(
        f"script = 'echo cost=$((9 - n))'\n{COST}candidates.n = [1, 2, 3, 4]\nmatrix.w = [1, 2]"
    )
    found = site.get(f"/runs/{run['id']}/results", limit=1)
    assert ([w["best"] for w in found["workloads"]], found["omitted_items"]) == ([{"n": 4}], 4)


def test_causes_are_told_apart_by_the_ends_of_logs_however_large(page, site):
    sweep = """
        script = '''
        case $n in 0|1) seq 30000; echo "KeyError: $n"; exit 1;; 2) echo "disk full"; exit 1;; esac
        echo "cost=1$n"
        '''
        metrics.cost = { regex = 'cost=(.*)', max = 5 }
        matrix.n = { range = [0, 5] }
    """
    run = site.run(sweep)
    show(page, site, run)
    expect(page.locator(".cause > p:first-child")).to_have_text(
        [
            re.compile("3 items .* above its max"),
            "2 items exit code 1 KeyError: 0",
            re.compile("full"),
        ]
    )
    said = site.cli("wait", run["id"], status=1).stderr
    assert re.findall(r"^(\d) failed: ", said, re.M) == ["3", "2", "1"]


def test_a_run_in_setup_has_pages_and_its_time_includes_the_step(page, site):
    sweep = "command = ['true']\nsteps.setup = 'sleep 1; until [ -e set-up ]; do sleep 0.1; done'"
    run = site.submit(sweep)
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator("#steps .badge")).to_have_text("running")
    expect(page.locator("#items")).to_contain_text("waiting to be made")
    page.locator(".map a").click()
    expect(page.locator("h1")).to_have_text("Item 0 queued")
    site.write("set-up", "")
    expect(page.locator("h1")).to_have_text("Item 0 succeeded")
    record = site.wait(run)
    assert seconds_taken(record) >= record["duration_s"] + 1


def test_a_tuning_under_way_shows_its_budget_and_its_best_trial(page, site):
    script = "script = 'echo >> tried; [ $(wc -l < tried) -lt 3 ] || sleep 600; echo cost=$x'\n"
    run = site.submit(f"{script}{COST}tune = {{ trials = 40, space.x = {{ min = 1, max = 99 }} }}")
    page.goto(f"{site.url}/runs/{run}")
    expect(page.locator("#head .progress")).to_have_text("2 of at most 40 trials")
    expect(page.locator("#head .progress rect")).to_have_attribute("width", "5.0%")
    expect(page.locator("#so-far")).to_contain_text("best trial so far: x=")
    assert "2 of at most 40 trials" in site.cli("show", run).stdout
    site.post(f"/runs/{run}/cancel")
    assert site.wait(run)["budget"] is None


def test_the_last_run_stays_the_same_run_without_a_script(browser, site):
    run = site.run("command = ['false']")["id"]
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(f"{site.url}/runs/last")
        site.run("command = ['true']")
        page.get_by_role("link", name="Failed", exact=True).click()
        expect(page.locator("h1")).to_contain_text(f"run {run} failed")


def test_a_phone_shows_each_outcome_and_the_last_line_of_a_log(page, site):
    script = """script = '''
        for n in $(seq 30); do printf '%0300d\\n' $n; done
        for n in $(seq 3000); do printf '\\rcopying %s' $n; done; printf '\\ndisk full\\n'; exit 1
    '''"""
    page.set_viewport_size({"width": 360, "height": 640})
    show(page, site, site.run(f"{script}\nmatrix.file = ['{'long/' * 30}']"))
    badge = page.locator("#items .badge").bounding_box()
    assert badge["x"] + badge["width"] <= 360
    for box in ("pre.tail", "pre.log"):
        expect(page.locator(box)).to_contain_text("030 copying 3000 disk full")
        assert page.locator(box).evaluate(ENDS_IN_VIEW)
        page.locator(".cause li a, nav a").last.click()


ENDS_IN_VIEW = """box => {
    const all = document.createRange();
    all.selectNodeContents(box);
    return all.getBoundingClientRect().bottom <= box.getBoundingClientRect().bottom;
}"""


def test_the_overview_hides_no_failure_and_promises_no_past_time(page, new_site):
    with new_site() as site:
        site.write(
            "watched/cron.toml",
            """
            command = ['true']
            triggers = [{ type = 'cron', schedule = '0 3 1 1 *', timezone = 'Asia/Tokyo' }]
        """,
        )
        site.write(
            "watched/git.toml",
            """
            command = ['sleep', '600']
            source.git = '../repo'
            triggers = [{ type = 'git', interval = '1s' }]
        """,
        )
        Commits(site.folder).add(1)
        failed = site.start().run("command = ['false']", "nightly")["id"]
        site.run(f"script = 'echo cost=1'\n{COST}", "nightly", mode="compare", base="1", build="2")
        site.post("/runs", {"sweep": "git"})
        page.goto(site.url)
        sweeps = page.locator("#sweeps")
        expect(sweeps.locator("tr", has_text="nightly")).to_contain_text(f"failed run {failed}")
        expect(sweeps).to_contain_text("0 3 1 1 * Asia/Tokyo")
        expect(sweeps).to_contain_text("due now, once the run under way has ended")
