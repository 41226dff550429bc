import os
import shutil
import threading

import click
import pytest

from ledger import make_report
from ledger.cli.view import viewed
from ledger.report.serving import ViewServer
from ledger.verify.trust import Trust
from tests.support import needs

FIREFOX = os.environ.get("LEDGER_TEST_FIREFOX")  # the program to use in Chromium's place; Playwright 1.58 drives it
# Or each window loads two pages for an address bar that nobody sees, which doubles the cost of a test.
LEAN = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Playwright runs an event loop in this thread until it stops, so it must not outlive the module."""
    program = shutil.which(FIREFOX) if FIREFOX else shutil.which("chromium") or shutil.which("chromium-browser")
    needs(program, f"install {FIREFOX or 'Chromium'}")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if FIREFOX:
            saving = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path_factory.mktemp("saved"))}
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox", firefox_user_prefs=saving)
        else:
            yield playwright.chromium.launch(executable_path=program, args=[LEAN])


@pytest.fixture
def browse(browser):
    """Opens an address. The test fails if a page asks for anything else, opens a dialog or logs an error."""
    mishaps, contexts = [], []

    def open_page(url, width=1280, **settings):
        if FIREFOX and (
            settings.get("color_scheme") == "dark" or settings.keys() & {"java_script_enabled", "accept_downloads"}
        ):
            pytest.skip("Playwright cannot set this in Firefox")
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **settings))
        page, own = contexts[-1].new_page(), url.partition("?")[0]
        page.set_default_timeout(15_000)
        page.on("request", lambda request: request.url.startswith(own) or mishaps.append(request.url))
        page.on("console", lambda message: mishaps.append(message.text))
        page.on("pageerror", lambda error: mishaps.append(error))
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert mishaps == []


@pytest.fixture
def visit(browse, tmp_path):
    """Opens a report as a file."""

    def open_report(source, *run, **settings):
        make_report(source, *run).save(path := tmp_path / "report.html")
        return browse(path.as_uri(), offline=True, **settings)

    return open_report


@pytest.fixture
def serve():
    """Starts a viewer as the command does, and returns its address."""
    with click.Context(click.Command("view")) as context:

        def start(source, key=None):
            server = context.with_resource(ViewServer(viewed(str(source), key and Trust(key))))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            context.call_on_close(server.shutdown)
            return server.url

        yield start
