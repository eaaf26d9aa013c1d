import re

from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.daemon import Daemon

SWEEP = """
    script = 'seq 20000; echo "last words of $n"; [ $n != 3 ]'
    repetitions = 2
    candidates.n = [1, 2, 3]
"""


def test_a_report_stands_alone(daemon):
    daemon.run(SWEEP)
    file = daemon.folder / "new" / "report.html"
    assert daemon.json("report", "last", file) == {
        "run": 1,
        "path": str(file),
        "size": file.stat().st_size,
    }
    assert "there is no run 9" in daemon.cli("report", 9, file, status=2).stderr
    assert "cannot write it" in daemon.cli("report", 1, file / "x.html", status=2).stderr
    daemon.kill()
    with chromium() as browser, browser.new_page(offline=True) as page:
        seen = []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        page.goto(file.as_uri())
        expect(page.locator(".whisker circle")).to_have_count(2)
        expect(page.locator(".map a").first).to_have_css("height", "16px")
        expect(page.locator(".cause pre")).to_contain_text("20000\nlast words of 3")
        expect(page.locator("a[href], script")).to_have_count(0)
        assert seen == [file.as_uri()]


def test_an_unfinished_report_says_so_and_links_to_the_public_url(tmp_path):
    with Daemon(tmp_path, "http.public_url = 'https://sweeps.example.org'").start() as daemon:
        daemon.submit("command = ['sleep', '600']")
        assert "shows it unfinished" in daemon.cli("report", 1, "report.html").stderr
    text = (tmp_path / "report.html").read_text()
    assert "saved before the run had ended" in text
    assert 'href="https://sweeps.example.org/sweeps/sweep"' in text


def test_a_large_report_lists_the_failed_items_first(daemon):
    daemon.run("command = ['test', '${{ n }}', '!=', '510']\nmatrix.n = { range = [0, 519] }")
    table = daemon.get("/runs/1/report").decode().partition('id="items"')[2]
    listed = re.findall(r"<code>n=(\d+)</code>", table)
    assert listed == ["510", *map(str, range(499))]
