"""The machine's own Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    program = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not program and not os.environ.get("REQUIRE_CHROMIUM"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def expect(locator):
    """playwright's, imported late so that tests can be collected without it."""
    from playwright import sync_api

    return sync_api.expect(locator)
