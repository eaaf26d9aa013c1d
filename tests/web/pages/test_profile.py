import pytest
from playwright.sync_api import expect

from tests.support.needs import need_program
from tests.support.profiled import compiled

pytestmark = pytest.mark.xdist_group("pages-profile")

FILE = '"><i id=x>'
SWEEP = """
command = ["./program", "${{ build }}", "300000"]
profiler = "callgrind"
"""


@pytest.fixture(scope="module")
def run(site):
    """Callgrind takes the file's name from the binary, which has no debug information."""
    need_program("valgrind")
    compiled(site.folder)
    (site.folder / "program").rename(site.folder / FILE)
    (site.folder / "program").symlink_to(FILE)
    return site.run(SWEEP, mode="profile", base=100_000, build=300_000, max_time=1)["id"]


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_flame_graph_marks_the_change_and_can_be_zoomed_and_searched(page, site, run, is_saved):
    site.cli("report", run, "saved.html")
    page.goto((site.folder / "saved.html").as_uri() if is_saved else f"{site.url}/runs/{run}")
    changed, steady = page.locator(".box.bad, .box.good"), page.locator("[data-name^='steady ']")
    expect(changed.locator("text")).to_have_text(["▲ inner"])
    expect(page.locator("#profile td").nth(1)).to_have_text(FILE)
    assert not page.locator("i").count()

    page.get_by_label("Find a function").fill("STEADY")
    expect(page.locator(".box.found text")).to_have_text(["steady"])
    changed.click()
    expect(steady).to_be_hidden()
    expect(changed).to_have_attribute("width", "100%")
    expect(page.locator("[data-pointed]")).to_contain_text(f"inner in {FILE}")
    page.locator(".box").first.press("Enter")
    expect(steady).to_be_visible()


def test_each_builds_stacks_can_be_exported(site, run):
    def inner(*flags):
        lines = site.cli("stacks", run, *flags).stdout.splitlines()
        [line] = [each for each in lines if f";outer ({FILE});inner ({FILE}) " in each]
        return int(line.rpartition(" ")[2])

    assert inner() == pytest.approx(3 * inner("--base"), rel=0.001)
    assert "must be `base` or `head`" in site.fetch(f"/runs/{run}/stacks?side=both").text
    plain = site.run("command = ['true']")["id"]
    assert "has no profile" in site.cli("stacks", plain, status=2).stderr
