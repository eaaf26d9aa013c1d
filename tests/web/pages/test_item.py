import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("pages-item")


def test_a_log_is_followed_and_a_retry_is_not_spliced_on(page, site):
    sweep = r"""
        script = '''
        printf '\033[1mtry %s\033[0m \302' $SWEEPD_ATTEMPT
        until [ -e go$SWEEPD_ATTEMPT ]; do sleep 0.1; done
        printf '\265s\n'
        echo kept > "$SWEEPD_OUT/a #1.html"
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
    expect(log).to_have_text("try 1")
    site.write("go1", "")
    expect(log).to_have_text("try 1 µs")
    expect(state).to_have_text("complete")
    expect(page.locator("#attempts .badge")).to_have_text(["failed", "succeeded"])
    with page.expect_download() as download:
        page.get_by_role("link", name="a #1.html").click()
    assert download.value.path().read_text() == "kept\n"
    page.get_by_role("link", name="log", exact=True).first.click()
    expect(log).to_have_text("try 0 µs")
    page.get_by_role("link", name=f"run {run}").click()
    expect(page.locator(".facts div", has_text="Needed a retry")).to_contain_text("1 item")


def test_a_long_log_shows_its_end_until_retention_takes_it(page, site):
    sweep = "command = ['seq', '200000']\ncache = true"
    first, again = site.run(sweep, "long"), site.run(sweep, "long")
    page.goto(f"{site.url}/runs/{again['id']}/items/0")
    expect(page.locator("#head")).to_contain_text(f"run {first['id']}")
    state = page.locator("[data-log-state]")
    expect(state).to_have_text("complete; only the end is shown")
    text = page.locator("pre.log").text_content()
    assert text.endswith("199999\n200000\n") and len(text) == 2**18
    site.wait_for_uploads()
    site.post("/gc", {"max_size": 1, "keep_runs": 0})
    page.reload()
    expect(state).to_contain_text("deleted by retention")
