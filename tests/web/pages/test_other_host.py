"""Pages on an address that is not loopback, where a browser trusts them less too."""

import sys

from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.daemon import Daemon
from tests.support.needs import need_program
from tests.support.network_host import NetworkHost

SWEEP = """
    script = 'echo private; until [ -e go ]; do sleep 0.1; done; echo kept > "$SWEEPD_OUT/file"'
    outputs = ["file"]
"""


def test_pages_need_the_token_and_then_work_whole(tmp_path):
    config = f"http = {{ listen = '{NetworkHost.address}:9847', token_file = 'token' }}"
    url = f"http://{NetworkHost.address}:9847"
    with NetworkHost() as host, Daemon(tmp_path, config) as daemon:
        daemon.write("token", "open-sesame")
        daemon.python = host.wrapper(tmp_path / "python", sys.executable)
        run = daemon.start().submit(SWEEP, "hush")
        with chromium(host.wrapper(tmp_path / "chromium", need_program("chromium"))) as browser:
            stranger = browser.new_page()
            stranger.goto(f"{url}/healthz")
            paths = ["/", "/sweeps/hush", "/runs/1", "/runs/1/items/0/log", "/api/v1/runs/1/report"]
            statuses = stranger.evaluate(
                "paths => Promise.all(paths.map(async path =>"
                " (await fetch(path, {credentials: 'omit'})).status))",
                paths,
            )
            assert statuses == [401] * len(paths)

            page = browser.new_page(http_credentials={"username": "me", "password": "open-sesame"})
            page.goto(url)
            assert not page.evaluate("isSecureContext")
            page.locator("#live").get_by_role("link", name=str(run), exact=True).click()
            page.locator(".map a").click()
            expect(page.locator("pre.log")).to_have_text("private")
            daemon.write("go", "")
            expect(page.locator("h1")).to_have_text("Item 0 succeeded")
            with page.expect_download() as download:
                page.get_by_role("link", name="file", exact=True).click()
            assert download.value.path().read_text() == "kept\n"
