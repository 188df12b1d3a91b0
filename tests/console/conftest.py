import contextlib
import re
import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.conftest import lacking
from tests.console.site import DESKTOP

ONLY_THE_CONSOLE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        lacking("there is no `chromium` on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=ONLY_THE_CONSOLE)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a console's link. The test fails on an error, a breach of the policy, or a request elsewhere."""
    contexts, complaints = [], []

    def opened(console, tolerated="^$", **options):
        patterns = [tolerated]

        def heard(message):
            if message.type in ("error", "warning") and not re.search("|".join(patterns), message.text):
                complaints.append(message.text)

        contexts.append(
            browser.new_context(base_url=f"{console.origin}{console.root}/", viewport=DESKTOP, **options)
        )
        page = contexts[-1].new_page()
        page.tolerate = patterns.append
        page.on("console", heard)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda sent: sent.url.startswith(f"{console.origin}/") or complaints.append(sent))
        page.goto(console.link)
        return page

    yield opened
    during_the_test = list(complaints)
    # Chromium can lose a close that meets a navigation (its issue 536385539), and Playwright then waits for
    # ever. So pages only leave the console, and end with the browser, whose closing has a time limit.
    for page in (page for context in contexts for page in context.pages):
        with contextlib.suppress(Error):  # A navigation that the test began may overtake this one.
            page.goto("about:blank")
    assert during_the_test == []
