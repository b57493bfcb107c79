"""The dashboard's buttons and live updates."""

import subprocess
import sys
from urllib.parse import quote

from playwright.sync_api import expect

from fusee.admin.listings import schedules

HOSTILE = "<img src=x onerror=alert(1)></pre>\"'"


def click_twice(page, button, outcome):
    """The second click falls on the same spot, once the page shows what the first one did."""
    box = button.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        expect(outcome).to_be_visible()


def test_a_schedule_is_switched_and_edited(local, serve, visit):
    shop = local.load("""
        @app.schedule(every="1h", timeout=3661)
        def report(): pass
    """)
    schedule = shop.app.schedules["report"]
    page = visit(serve(local) + "schedules")
    row = page.locator("#schedule-report")
    click_twice(page, row.get_by_role("button", name="Off"), row.get_by_text("OFF", exact=True))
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


def test_failed_jobs_are_retried_by_keyboard_and_in_bulk(local, serve, visit):
    shop = local.load("""
        @app.task(retry=0)
        def send(n):
            assert released("mended"), "not yet"
    """)
    jobs = shop.send.enqueue_many({"n": n} for n in range(3))
    shop.app.drain()
    local.release("mended")
    local.start(workers=1)
    page = visit(serve(local) + "jobs?state=failed")
    for key in "j", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#headline")).to_contain_text("not yet")
    click_twice(page, page.get_by_role("button", name="Retry"), page.locator("#heading .done"))

    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(2)
    for key in "j", "x":
        page.keyboard.press(key)
    page.get_by_role("button", name="Retry selected").press("Enter")
    page.get_by_role("button", name="Retry 1 job").press("Enter")
    expect(page.locator("#jobs tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Retry all").click()
    page.get_by_role("button", name="Retry 1 job").click()
    expect(page.locator("main")).to_contain_text("No failed jobs")
    assert [job.result(timeout=30) or job.attempts for job in jobs] == [2, 2, 2]


def test_output_is_followed_live_and_markup_stays_text(local, serve, visit):
    shop = local.load(f"""
        @app.task(name={HOSTILE!r}, retry=0)
        def talk(text):
            print("first", flush=True)
            hold("second")
            print("10%\\r50%\\r100%")
            print("\\x1b[31m" + text + "\\x1b[0m", flush=True)
            fusee.current().progress(3, 4)
            fusee.current().heartbeat(text)
            hold("end")
            raise ValueError(text)

        app.command({HOSTILE + "!"!r}, {HOSTILE!r}, cron="0 0 29 2 *", description={HOSTILE!r})
    """)
    local.start(workers=1)
    job = shop.talk.enqueue(HOSTILE)
    page = visit(serve(local) + f"jobs/{job.id}")
    page.evaluate("window.notReloaded = true")
    expect(page.locator("#output")).to_have_text("first")
    local.release("second")
    expect(page.locator("#output .ansi-text-1")).to_have_text(HOSTILE)
    expect(page.locator("#output")).to_have_text(f"first\n100%\n{HOSTILE}")
    expect(page.locator("progress")).to_have_attribute("value", "3.0")
    local.release("end")
    expect(page.locator("#headline")).to_contain_text(HOSTILE)
    assert page.evaluate("window.notReloaded")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes().startswith(b"first\n10%\r50%")

    base, name = page.url.partition("jobs/")[0], quote(HOSTILE)
    paths = ["", "jobs", "failures", "tasks", "queues", "timeline", "schedules"]
    paths += [f"task?name={name}", f"schedule?name={name}!", f"enqueue?from={job.id}"]
    for path in *paths, f"confirm?do=retry&id={job.id}":
        page.goto(base + path)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("main img").count() == 0


def test_updates_keep_the_focus_and_typed_text_and_own_up_to_a_lost_database(local, serve, visit):
    shop = local.load("@app.task\ndef send(): pass")
    first, *_, last = shop.send.enqueue_many([{}] * 3)
    page = visit(serve(local) + "jobs?state=ready")
    page.get_by_label("Search jobs").fill("half typed")
    row = page.locator(f"#job-{first.id} a")
    row.focus()
    last.cancel()
    newest = shop.send.enqueue()
    expect(page.locator(f"#job-{newest.id}")).to_be_visible()
    expect(page.locator(f"#job-{last.id}")).to_have_count(0)
    expect(row).to_be_focused()
    expect(page.get_by_label("Search jobs")).to_have_value("half typed")

    shop.app.close()
    script = "import sys; [open(name, 'r+b').write(b'x' * 65536) for name in sys.argv[1:]]"
    files = [local.database + ending for ending in ("", "-wal", "-shm")]
    subprocess.run([sys.executable, "-c", script, *files], check=True)
    expect(page.locator("#notice")).to_contain_text(local.database)
    expect(page.locator("main")).to_be_hidden()
    local.nodes[0].kill()
    expect(page.locator("#notice")).to_contain_text("The server does not answer")
