import sys

import pytest
from playwright.sync_api import expect

from tests.support.needs import need_program
from tests.support.profiled import compiled, path_with_py_spy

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
    expect(page.locator("[data-found]")).to_contain_text("not in this view")
    expect(changed).to_have_attribute("width", "100%")
    expect(page.locator("[data-pointed]")).to_contain_text(f"inner in {FILE}")
    page.locator(".box").first.press("Enter")
    expect(steady).to_be_visible()
    changed.click()
    page.get_by_label("Find a function").fill("inner")
    expect(page.locator("[data-found]")).to_have_text("100.0% of this view")
    page.keyboard.press("Escape")
    expect(steady).to_be_visible()
    expect(page.locator(".box.found")).to_have_count(0)


def test_a_phone_has_the_change_and_each_items_build_in_view(page, site, run):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{site.url}/runs/{run}#profile")
    find_top = "document.getElementById('profile').getBoundingClientRect().top"
    top = page.evaluate(find_top)
    expect(page.locator(".box").first).to_be_visible()
    assert page.evaluate(find_top) == pytest.approx(top, abs=2)
    change = page.locator("#profile th", has_text="change").bounding_box()
    assert change["x"] + change["width"] <= 360
    for side in ("base 100000", "head 300000"):
        expect(page.locator("#items tbody")).to_contain_text(side)


def test_py_spy_gives_a_flame_graph_of_python_functions(page, new_site):
    site = new_site()
    site.env["PATH"] = path_with_py_spy()
    program = "import time\ndef spin():\n    while time.process_time() < 0.6: pass\nspin()\n"
    site.write("program.py", program)
    with site.start():
        run = site.run(f"command = ['{sys.executable}', 'program.py']", mode="profile", max_time=1)
        page.goto(f"{site.url}/runs/{run['id']}")
        expect(page.locator("h2", has_text="Profile")).to_contain_text("py-spy")
        spin = page.locator(".box[data-name='spin program.py']")
        assert float(spin.get_attribute("width").rstrip("%")) > 50


def test_each_builds_stacks_can_be_exported(site, run):
    def inner(*flags):
        lines = site.cli("stacks", run, *flags).stdout.splitlines()
        [line] = [each for each in lines if f";outer ({FILE});inner ({FILE}) " in each]
        return int(line.rpartition(" ")[2])

    assert inner() == pytest.approx(3 * inner("--base"), rel=0.001)
    assert "must be `base` or `head`" in site.fetch(f"/runs/{run}/stacks?side=both").text
    plain = site.run("command = ['true']")["id"]
    assert "has no profile" in site.cli("stacks", plain, status=2).stderr
