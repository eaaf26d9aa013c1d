"""What must hold on all of them: text stays text, tokens are asked for, and they fit."""

import json
import subprocess
import sys
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("pages-every-page")

MARKUP = "\"'><i id=x>{{7*7}}&amp;?#%41"


@pytest.fixture(scope="module")
def paths(site):
    """Pages on which markup, and one very long word, stand wherever a user's text can."""
    text = json.dumps(MARKUP)
    sweep = f"""
        name = {text}
        script = 'echo "$w $c"; echo cost=1; echo x > "$SWEEPD_OUT/$w"; [ "$c" != bad ]'
        optional_outputs = ["*"]
        steps.setup = 'echo "$SWEEPD_BUILD"'
        matrix.w = [{text}]
        candidates.c = [{text}, "bad", "{"w" * 400}"]
        metrics.cost = {{ regex = 'cost=(.*)', unit = {text}, better = "lower" }}
    """
    run = site.run(sweep, build=MARKUP)["id"]
    event = {
        **dict.fromkeys(("sweep", "key", "reason", "task_type"), MARKUP),
        "phase": "failed",
        "occurred_at": "2031-03-09T08:00:00Z",
        "parent": run,
        "input_uri": "javascript:void(0)",
        "logs": [{"name": MARKUP, "uri": f"https://example.org/{MARKUP}"}, {"uri": "data:,x"}],
        "custom_info": {MARKUP: MARKUP, "status": 7},
        "error": {"message": MARKUP},
        "metadata": {"resources": [{"external_id": MARKUP, "phase": "failed"}]},
    }
    reported = site.post("/events", event)["id"]
    below = ("", "/items/0", "/items/1", f"/steps/setup?build={quote(MARKUP)}")
    return [
        *("/", f"/sweeps/{quote(MARKUP)}", f"/runs/{reported}", f"/api/v1/runs/{run}/report"),
        *(f"/runs/{run}{path}" for path in below),
    ]


def test_users_text_stays_text_and_links_lead_somewhere(page, site, paths):
    links = set()
    for path in paths:
        assert page.goto(site.url + path).ok
        for log in page.locator("pre.log").all():
            expect(log).to_contain_text(MARKUP)
        expect(page.locator("body")).to_contain_text(MARKUP)
        assert not page.locator("i").count(), path
        links |= set(page.locator("a[href]").evaluate_all(ADDRESSES))
    own = {link.removeprefix(site.url) for link in links if link.startswith(site.url)}
    assert [link[:20] for link in links if not link.startswith(site.url)] == [
        "https://example.org/"
    ]
    assert len(own) > 15 and [link for link in own if not site.fetch(link).is_success] == []


ADDRESSES = "all => all.map(a => new URL(a.getAttribute('href'), location).href)"
FAINTEST_TEXT = """() => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const back = light(getComputedStyle(document.body).backgroundColor);
    const ratios = [...document.querySelectorAll("h1, td, th, p, dt, .badge, td a")]
        .map((each) => light(getComputedStyle(each).color) / back)
        .map((ratio) => Math.max(ratio, 1 / ratio));
    return [back > 0.5 ? "light" : "dark", Math.min(...ratios)];
}"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
def test_pages_fit_the_window_and_can_be_read(page, site, paths, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    for path in paths:
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        shade, contrast = page.evaluate(FAINTEST_TEXT)
        assert shade == scheme and contrast >= 4.5, path


def test_nothing_but_the_pages_own_script_may_run(browser, site):
    with browser.new_page() as page:
        page.goto(site.url)
        ran = page.evaluate("""() => {
            const script = document.createElement("script");
            script.text = "window.ran = 1";
            document.body.append(script);
            return window.ran;
        }""")
    assert ran is None


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/999", 404, "there is no run 999"),
        ("/runs/<i>", 404, "&lt;i&gt;"),
        ("/runs/1/items/99", 404, "has no item 99"),
        ("/runs/1/items/0?attempt=5", 404, "has no attempt 5"),
        ("/runs/1/steps/before", 404, "a step is `build`, `setup`"),
        ("/runs/1?first=2&last=1", 422, "last: must be a whole number"),
        ("/runs/1?phase=faild", 422, "did you mean"),
        ("/sweeps/nothing", 404, "there is no sweep"),
        (f"/sweeps/{quote(MARKUP)}?metric=cots", 404, "did you mean"),
        ("/nowhere", 404, "/nowhere"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(site, paths, path, status, words):
    reply = site.fetch(path)
    assert (reply.status_code, reply.headers["content-type"]) == (
        status,
        "text/html; charset=utf-8",
    )
    assert words in reply.text


def test_beyond_loopback_pages_and_logs_need_the_token(browser, new_site):
    with new_site(host="0.0.0.0", http="token_file = 'token'") as site:
        site.write("token", "open-sesame")
        site.start().run("command = ['echo', 'private']", "hush")
        below = ("", "/items/0", "/items/0/log", "/items/0/outputs/x", "/steps/setup/log")
        for path in ("/", "/sweeps/hush", *(f"/runs/1{each}" for each in below)):
            for auth in (None, ("me", "wrong")):
                reply = site.fetch(path, auth=auth)
                assert reply.status_code == 401 and "token as the password" in reply.text
        assert site.fetch("/api/v1/runs/1/report").status_code == 401
        with browser.new_page(
            http_credentials={"username": "me", "password": "open-sesame"}
        ) as page:
            page.goto(f"{site.url}/runs/1/items/0")
            expect(page.locator("pre.log")).to_have_text("private")


def test_templates_are_not_loaded_until_a_page_is_asked_for():
    check = "import sys, sweepd.web.app; sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
