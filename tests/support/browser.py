"""Chromium, logged in to Airflow."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MILLISECONDS = 100_000


@contextmanager
def open_logged_in_page(url, password):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Run tests/install-browser.sh"
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(base_url=url, viewport={"width": 1380, "height": 1000}, timezone_id="UTC")
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.goto(url)
        page.locator("[name=username]").fill("admin")
        page.locator("[name=password]").fill(password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Catalog").wait_for()
        page.goto("about:blank")  # Airflow's pages poll the server.
        yield page
