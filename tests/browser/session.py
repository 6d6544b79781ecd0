"""A real browser: the chromium on PATH."""

import os
import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.cast import PASSWORD

DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 375, "height": 740}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Needs chromium on PATH, such as from `apt-get install chromium`.")
    expect.set_options(timeout=15_000)
    # Playwright keeps an event loop in this thread, which Django would take for asynchronous code.
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens the address in a window of its own, signed in as the user. A script or CSP error fails the test."""
    contexts, errors = [], []

    def opened(url, user=None, viewport=DESKTOP):
        contexts.append(browser.new_context(viewport=viewport, base_url=url))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: errors.append(line.text) if "Content Security Policy" in line.text else None)
        page.goto(url)
        if user:
            sign_in(page, user)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert errors == []


def sign_in(page, user):
    page.get_by_label("Email").fill(user.email)
    page.get_by_label("Password").fill(PASSWORD)
    click(page, "Sign in")


def click(page, name):
    """The link or button of exactly that name."""
    controls = [page.get_by_role(role, name=name, exact=True) for role in ("link", "button")]
    controls[0].or_(controls[1]).first.click()
    page.wait_for_load_state()


def fill(page, values):
    for label, value in values.items():
        field = page.get_by_label(label, exact=True)
        if value is True:
            field.check()
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(label=value)
        else:
            field.fill(f"{value:%Y-%m-%dT%H:%M}" if hasattr(value, "hour") else str(value))


def assert_usable(page):
    """axe finds nothing serious, and nothing sticks out sideways."""
    violations = Axe().run(page).response["violations"]
    serious = [(v["id"], v["nodes"][0]["html"]) for v in violations if v["impact"] in ("serious", "critical")]
    assert serious == [], page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def photograph(page, name, height=None):
    """With SCREENSHOTS set to a folder, as `make screenshots` does."""
    if folder := os.environ.get("SCREENSHOTS"):
        clip = height and {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": height}
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True, clip=clip)
