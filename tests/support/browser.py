"""The machine's own Chromium, Firefox and PDF tools, and a person at either browser."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

DOUBLE_TAP = 0.4  # Seconds. A person takes longer than this over a meme.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def find_program(what, *names):
    """The first of these programs. Without one the test is skipped, unless REQUIRE_WHAT is set."""
    program = next(filter(None, map(shutil.which, names)), None)
    if not program and not os.environ.get(f"REQUIRE_{what.upper()}"):
        pytest.skip(f"needs {what}")
    assert program, f"{what} is not installed"
    return program


def text_of_pdf(path):
    """Its words in the order in which they were drawn, without the white space."""
    command = [find_program("pdftotext", "pdftotext"), "-raw", path, "-"]
    return "".join(subprocess.run(command, capture_output=True, check=True).stdout.decode().split())


@contextmanager
def chromium():
    program = find_program("Chromium", "chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def expect(locator):
    """playwright's, imported late so that tests can be collected without it."""
    from playwright import sync_api

    return sync_api.expect(locator)


@contextmanager
def firefox(downloads):
    """Playwright drives only its own build, so this uses Mozilla's driver."""
    program = find_program("Firefox", "firefox-esr", "firefox")
    from marionette_driver.marionette import Marionette

    prefs = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        # As users have it, each file has its own storage.
        "security.fileuri.strict_origin_policy": True,
    }
    log = str(downloads / "gecko.log")
    driver = Marionette(bin=program, headless=True, port=0, gecko_log=log, prefs=prefs)
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()
        driver.instance.close(clean=True)


def wait_for(find):
    deadline = time.monotonic() + 30
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Person:
    """What a moderator does on a review page, in either browser."""

    def press(self, keys):
        for key in keys.split():
            if key in "hyns01":
                time.sleep(DOUBLE_TAP)
            self.tap(key)

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map(n => n.textContent)")

    def text(self, selector):
        return "".join(self.texts(selector))

    def load(self, path):
        self.run("document.querySelector('#help').open = true")
        self.run("document.querySelector('#said').textContent = ''")
        self.choose_file(str(Path(path).absolute()))
        self.run("document.querySelector('#help').open = false")
        return wait_for(lambda: self.text("#said"))


class InChromium(Person):
    def __init__(self, tab):
        self.tab, self.run, self.click, self.back = tab, tab.evaluate, tab.click, tab.go_back
        self.tap = tab.keyboard.press

    def open(self, page):
        self.tab.goto(Path(page).absolute().as_uri())

    def sign(self, name):
        self.tab.fill("#moderator", name)
        self.tap("Enter")

    def choose_file(self, path):
        self.tab.set_input_files("#load", path)

    def save(self):
        with self.tab.expect_download() as download:
            self.click("#save")
        download.value.save_as(path := Path("Downloads", download.value.suggested_filename))
        return path


class InFirefox(Person):
    def __init__(self, driver, folder):
        self.driver, self.folder, self.back = driver, folder, driver.go_back

    def open(self, page):
        self.driver.navigate(Path(page).absolute().as_uri())

    def run(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def tap(self, key):
        self.driver.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()

    def sign(self, name):
        self.find("#moderator").clear()
        self.find("#moderator").send_keys(f"{name}\ue007")  # And Enter.

    def choose_file(self, path):
        self.find("#load").send_keys(path)

    def save(self):
        self.click("#save")
        arrived = wait_for(lambda: [p for p in self.folder.glob("*.csv") if p.stat().st_size])[0]
        Path("Downloads").mkdir(exist_ok=True)
        return Path(shutil.move(arrived, Path("Downloads", arrived.name)))
