"""Real headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from support.tools import need

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture
def visit(browser, tokens):
    """Signs in through the form. Any script error or breach of the policy fails the test."""
    context, faults = browser.new_context(ignore_https_errors=True), []

    def start(url):
        page = context.new_page()
        page.set_default_timeout(40_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.goto(url)
        page.get_by_label("Your name").fill("Ada")
        page.get_by_label("Token").fill(tokens["admin"])
        page.keyboard.press("Enter")
        page.wait_for_selector("#live[data-state]")
        return page

    yield start
    context.close()
    assert faults == []
