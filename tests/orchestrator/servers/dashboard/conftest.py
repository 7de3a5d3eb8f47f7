import pytest
from playwright.sync_api import expect

from tests.support.ui_drivers import launch_browser, open_page


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive these tests
def browser(require_program):
    with launch_browser(require_program("chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        expect.set_options(timeout=30_000)
        yield page
        # Chromium logs each request that the server refuses. The tests assert on what the page then shows.
        assert [error for error in page.console_errors if "Failed to load resource" not in error] == []
