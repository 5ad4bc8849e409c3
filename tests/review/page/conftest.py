import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.review.page.reviewer import Reviewer

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the whole session: Playwright's event loop would stay running under other tests.
@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, BROWSERS)), None)
    if found is None:
        pytest.fail(f"The review page's tests need one of {', '.join(BROWSERS)} on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=FLAGS)


@pytest.fixture
def reviewer(browser, tmp_path):
    """A fresh browser profile. Any error of a script, and any request, fails the test."""
    with browser.new_context() as context:
        context.set_default_timeout(15_000)
        one = Reviewer(context.new_page(), tmp_path)
        yield one
    assert one.errors == []
    assert [url for url in one.requests if not url.startswith("data:") and url != one.url] == []
