"""The dashboard in real headless Chromium, against a real node."""

import pytest
from playwright.sync_api import expect, sync_playwright
from support.tools import need

from fusee.admin.listings import schedules

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
HOSTILE = "<img src=x onerror=alert(1)></pre>\"'"
TOO_WIDE = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


@pytest.fixture
def visit(browser, serve, tokens):
    """Signs in through the form. Any script error or breach of the policy fails the test."""
    context, faults = browser.new_context(), []

    def start(path):
        page = context.new_page()
        page.set_default_timeout(40_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.goto(serve() + path)
        page.get_by_label("Token").fill(tokens["admin"])
        page.keyboard.press("Enter")
        page.wait_for_selector("#live[data-state=live]")
        return page

    yield start
    context.close()
    assert faults == []


def test_a_schedule_is_switched_and_edited(local, visit):
    shop = local.load("""
        @app.schedule(every="1h", timeout=3661)
        def report(): pass
    """)
    schedule = shop.app.schedules["report"]
    page = visit("schedules")
    row = page.locator("#schedule-report")
    row.get_by_role("button", name="Off").click()
    expect(row.locator(".badge")).to_have_text("OFF")
    assert schedule.status == "OFF"
    schedule.on()
    expect(row.locator(".badge")).to_have_text("ON")

    row.get_by_role("link", name="Edit").click()
    page.fill("[name=cron]", "0 25 * * *")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("25")
    page.fill("[name=cron]", "0 7 * * *")
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text("07:00")
    assert schedules.get(shop.app.store, "report")["options"]["timeout"] == 3661  # shown as 1h1m


def test_failed_jobs_are_retried_by_keyboard_and_in_bulk(local, visit):
    shop = local.load("""
        @app.task(retry=0)
        def send(n):
            assert released("mended"), "not yet"
    """)
    jobs = shop.send.enqueue_many({"n": n} for n in range(3))
    shop.app.drain()
    local.release("mended")
    local.start(workers=1)
    page = visit("jobs?state=failed")
    for key in "j", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#headline")).to_contain_text("not yet")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#heading .badge")).to_have_text("done")

    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)
    for key in "j", "x":
        page.keyboard.press(key)
    page.get_by_role("button", name="Retry selected").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Retry all").click()
    expect(page.locator("main")).to_contain_text("No failed jobs")
    assert [job.result(timeout=30) or job.attempts for job in jobs] == [2, 2, 2]


def test_output_is_followed_live_and_markup_stays_text(local, visit):
    shop = local.load(f"""
        @app.task(name={HOSTILE!r}, retry=0)
        def talk(text):
            print("first", flush=True)
            hold("second")
            print("\\x1b[31m" + text, flush=True)
            fusee.current().progress(3, 4)
            fusee.current().heartbeat(text)
            hold("end")
            raise ValueError(text)

        app.command({HOSTILE + "!"!r}, {HOSTILE!r}, cron="0 0 29 2 *", description={HOSTILE!r})
    """)
    local.start(workers=1)
    job = shop.talk.enqueue(HOSTILE)
    page = visit(f"jobs/{job.id}")
    page.evaluate("window.notReloaded = true")
    expect(page.locator("#output")).to_have_text("first")
    local.release("second")
    expect(page.locator("#output")).to_contain_text(f"\\x1b[31m{HOSTILE}")
    expect(page.locator("progress")).to_have_attribute("value", "3.0")
    local.release("end")
    expect(page.locator("#headline")).to_contain_text(HOSTILE)
    assert page.evaluate("window.notReloaded")

    page.set_viewport_size({"width": 360, "height": 700})
    base = page.url.partition("jobs/")[0]
    for path in f"jobs/{job.id}", "", "jobs", "queues", "timeline", "schedules", None:
        page.click("a.name") if path is None else page.goto(base + path)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("main img").count() == 0
        assert not page.locator("html, .scroll").evaluate_all(TOO_WIDE), path
