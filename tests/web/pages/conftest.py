import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.daemon import PATIENCE_SECONDS, Daemon
from tests.support.servers import free_port

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


class Site(Daemon):
    """A daemon with a TCP port, and a folder of watched sweeps."""

    def __init__(self, folder, http="", host="127.0.0.1", config=""):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        config = f"sweeps_dir = 'watched'\nexecutors.local.slots = 2\n{config}\n[http]\n{http}"
        super().__init__(folder, f"{config}\nlisten = '{host}:{port}'")
        (self.folder / "watched").mkdir()
        self._tcp = httpx.Client(headers={"Accept": "text/html"}, trust_env=False, timeout=60)

    def __exit__(self, *error):
        self._tcp.close()
        super().__exit__(*error)

    def fetch(self, path, **options):
        return self._tcp.get(self.url + path, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).start() as started:
        yield started


@pytest.fixture
def new_site(tmp_path):
    """For a test that needs a daemon of its own."""
    return lambda **options: Site(tmp_path, **options)


# Playwright holds an event loop while it runs, which other folders' tests must not inherit.
@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab that fails the test on a script error, a breach of policy, or a request elsewhere."""
    faults = []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(request.url)

    def check_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        tab = context.new_page()
        tab.on("request", check_request)
        tab.on("console", check_message)
        tab.on("pageerror", lambda error: faults.append(error))
        yield tab
    assert not faults
