"""A browser, and a viewer for it. A conftest.py here would hide the one above, which other tests import."""

import urllib.parse

import pytest
from playwright.sync_api import expect

from page.driver import WIDE, chromium, viewing


# While Playwright runs, its thread can start no other event loop. So it ends with each module.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A page that must meet no error, run no user's markup, and ask no other server for anything."""
    with browser.new_context(viewport=WIDE, permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(60_000)
        page, errors, hosts = context.new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: hosts.add(urllib.parse.urlsplit(request.url).netloc))
        yield page
        assert not errors and len(hosts) == 1 and page.title() == "treepo"
        assert page.locator("body script, body img").count() == 0


@pytest.fixture
def viewer(treepo, tmp_path):
    """The address of a viewer of tmp_path."""
    with viewing(treepo, tmp_path) as url:
        yield url
