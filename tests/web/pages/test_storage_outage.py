from playwright.sync_api import expect

from tests.support.minio import Minio

SWEEP = """
    script = 'seq 30000; echo "cost=$n"; [ $n -lt 3 ] || { echo disk full; exit 1; }'
    metrics.cost = { regex = 'cost=(.*)', better = "lower" }
    candidates.n = [1, 2, 3, 4]
"""


def test_pages_and_reports_say_what_they_can_while_s3_is_down(page, new_site, tmp_path):
    with Minio(tmp_path / "minio") as minio, new_site(config=minio.config()).start() as site:
        run = site.run(SWEEP)["id"]
        site.wait_for_uploads()
        minio.stop()
        for path in ("/", "/sweeps/sweep", f"/runs/{run}", f"/runs/{run}/items/2"):
            reply = site.fetch(path)
            assert reply.is_success and "cannot read" not in reply.text, path

        site.cli("report", run, "report.html")
        for address in ((site.folder / "report.html").as_uri(), f"{site.url}/runs/{run}"):
            page.goto(address)
            expect(page.locator(".winner")).to_contain_text("n=1")
            expect(page.locator("#failures")).to_contain_text("cannot reach s3://")
            expect(page.locator(".cause")).to_contain_text("2 items exit code 1")
            expect(page.locator(".cause")).to_contain_text("The logs of 2 were not read")
        assert "the logs of 2 could not be read" in site.cli("wait", run, status=1).stderr

        page.goto(f"{site.url}/runs/{run}/items/2")
        expect(page.locator("[data-log-state]")).to_contain_text("cannot reach s3://")
        minio.start()
        expect(page.locator("pre.log")).to_contain_text("disk full")
        page.goto(f"{site.url}/runs/{run}")
        expect(page.locator(".cause")).to_contain_text("exit code 1 disk full")
