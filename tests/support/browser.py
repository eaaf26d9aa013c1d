"""The Chromium on PATH, driven by Playwright."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.support.needs import need_program

_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
]


@contextlib.contextmanager
def chromium(program=None):
    program = program or need_program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_OFFLINE) as browser,
    ):
        yield browser
