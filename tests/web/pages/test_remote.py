"""An item's page while a remote executor runs it."""

from playwright.sync_api import expect

from tests.support.daemon import executor_toml
from tests.support.ssh_host import SshHost, config_for
from tests.support.swarming.server import Swarming


def follow(page, site, executor, inside, outside):
    """Watch a log grow. The item waits for a file, which it knows by the path `inside`."""
    script = f"echo first; until [ -e {inside} ]; do sleep 0.1; done; echo second"
    run = site.submit(f"script = '{script}'", executor=executor)
    page.goto(f"{site.url}/runs/{run}/items/0")
    log, state = page.locator("pre.log"), page.locator("[data-log-state]")
    expect(log).to_have_text("first")
    expect(state).to_have_text("following")
    outside.touch()
    expect(log).to_have_text("first second")
    expect(state).to_have_text("complete")
    return site.wait(run)["id"]


def test_a_log_is_followed_over_ssh(page, new_site, tmp_path):
    with SshHost(tmp_path / "one", "one") as host:
        lab = executor_toml("lab", "ssh", **config_for(tmp_path, host))
        with new_site(config=lab).start() as site:
            follow(page, site, "lab", "/tmp/go", host.tmp / "go")
            expect(page.locator("#attempts tbody")).to_contain_text("one")


def test_a_swarming_task_has_its_log_and_its_link(page, new_site, tmp_path):
    with (
        Swarming(tmp_path / "farm") as farm,
        new_site(config=farm.config_toml("farm")).start() as site,
    ):
        run = follow(page, site, "farm", tmp_path / "go", tmp_path / "go")
        [attempt] = site.items(run)[0]["attempts"]
        link = page.get_by_role("link", name="task", exact=True)
        expect(link).to_have_attribute("href", attempt["logs"][0]["uri"])
        page.goto(f"{site.url}/runs/{run}")
        assert attempt["external_id"] in link.get_attribute("href")
