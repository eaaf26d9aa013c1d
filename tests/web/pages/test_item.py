import pytest
from playwright.sync_api import expect

from tests.support.daemon import wait_for

pytestmark = pytest.mark.xdist_group("pages-item")


def download(page, link):
    with page.expect_download() as begun:
        page.get_by_role("link", name=link).click()
    return begun.value.suggested_filename, begun.value.path().read_text()


def test_a_log_is_followed_and_each_attempt_keeps_its_own_files(page, site):
    sweep = r"""
        script = '''
        printf '\033[1mtry %s\033[0m \302' $SWEEPD_ATTEMPT
        until [ -e go$SWEEPD_ATTEMPT ]; do sleep 0.1; done
        printf '\265s\n'
        echo kept $SWEEPD_ATTEMPT > "$SWEEPD_OUT/a #1.html"
        [ $SWEEPD_ATTEMPT = 1 ]
        '''
        outputs = ["*.html"]
        retry.failed = 1
    """
    run = site.submit(sweep)
    page.goto(f"{site.url}/runs/{run}")
    page.locator(".map a.busy").click()
    log, state = page.locator("pre.log"), page.locator("[data-log-state]")
    expect(log).to_have_text("try 0")
    expect(state).to_have_text("following")
    site.write("go0", "")
    expect(page.locator("#attempts .notice")).to_contain_text("The latest is attempt 1")
    expect(log).to_have_text("try 0 µs")
    assert download(page, "a #1.html") == ("a #1.html", "kept 0\n")
    page.get_by_role("link", name="attempt 1").click()
    expect(log).to_have_text("try 1")
    site.write("go1", "")
    expect(log).to_have_text("try 1 µs")
    expect(state).to_have_text("complete")
    expect(page.locator("#attempts .badge")).to_have_text(["failed", "succeeded"])
    assert download(page, "a #1.html") == ("a #1.html", "kept 1\n")
    assert download(page, "Download")[0] == f"run-{run}-item-0-attempt-1.log"
    page.get_by_role("link", name="log", exact=True).first.click()
    expect(log).to_have_text("try 0 µs")
    assert download(page, "a #1.html") == ("a #1.html", "kept 0\n")
    page.get_by_role("link", name=f"run {run}").click()
    expect(page.locator(".facts div", has_text="Needed a retry")).to_contain_text("1 item")
    page.get_by_role("link", name="1 item").click()
    expect(page.locator("#items [aria-current]")).to_have_text("Needed a retry")
    expect(page.locator("#items tbody tr")).to_contain_text("at attempt 1")


def test_a_long_log_shows_its_end_until_retention_takes_it(page, site):
    sweep = "script = 'seq 200000 | tee $SWEEPD_OUT/all'\noutputs = ['all']\ncache = true"
    first, again = site.run(sweep, "long"), site.run(sweep, "long")
    page.goto(f"{site.url}/runs/{again['id']}/items/0")
    expect(page.locator("#head")).to_contain_text(f"run {first['id']}")
    state = page.locator("[data-log-state]")
    expect(state).to_have_text("complete; only the end is shown")
    text = page.locator("pre.log").text_content()
    assert text.endswith("199999\n200000\n") and len(text) == 2**18
    site.wait_for_uploads()
    site.post("/gc", {"max_size": 1, "keep_runs": 0})
    page.get_by_role("link", name="all", exact=True).click()
    expect(page.locator("#message")).to_contain_text("deleted by retention")
    page.goto(f"{site.url}/runs/{again['id']}/items/0")
    expect(state).to_contain_text("deleted by retention")
    expect(page.locator("#outputs")).to_contain_text("all was deleted by retention")


def test_only_the_end_of_a_live_log_is_fetched_and_it_holds_still(page, site):
    run = site.submit("""
        script = '''
        seq 300000; until [ -e more ]; do sleep 0.1; done
        seq 300001 310000; until [ -e enough ]; do sleep 0.1; done
        '''
    """)
    route = f"/runs/{run}/items/0/log"
    wait_for(lambda: site.http.get(route, params={"tail": 7}).content == b"300000\n")
    fetched = []
    page.on("response", lambda reply: "/log?" in reply.url and fetched.append(reply))
    page.goto(f"{site.url}/runs/{run}/items/0")
    log = page.locator("pre.log")
    expect(log).to_contain_text("300000")
    assert len(fetched[0].body()) == 2**18
    log.evaluate("box => box.scrollTop = 5000")
    before = log.text_content()
    site.write("more", "")
    expect(page.locator("[data-log-state]")).to_contain_text("held still")
    assert (log.text_content(), log.evaluate("box => box.scrollTop")) == (before, 5000)
    log.evaluate("box => box.scrollTop = box.scrollHeight")
    expect(log).to_contain_text("299999 300000 300001")
    expect(log).to_contain_text("310000")
    site.write("enough", "")
