"""An incident with a known load, worked through in a browser on every database."""

import os
from urllib.parse import urlsplit

import pytest
import trustme
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from support import servers
from support.tools import need
from support.waiting import until

from fusee.admin.operations import maintenance

SHOP = """
    @app.task(name="charge", retry=0)
    def charge(order: int, note: str = "", password: str = ""):
        note_down("charged", order, note, password)
        print(f"\\x1b[32mcharging\\x1b[0m order {order}")
        if order % 4 == 0 and not released("mended"):
            raise ConnectionError(f"the bank refused order {order}")
        if order == 13:
            raise ValueError("unlucky")

    note_down = note

    printer = app.resource("printer", limit=2, rate="99/s")

    @app.task(name="pack", uses=[printer], retry=fusee.Fixed("1h"))
    def pack(box):
        assert box != "odd", f"no label for box {box}"
        return box

    @app.task(name="fulfil")
    def fulfil():
        job = fusee.current()
        job.step("reserve", note, "reserved")
        job.run("pack", [pack.step("small"), pack.step("large")])
        job.step("invoice", note, "invoiced")
        return job.wait_for("approved", timeout="7d")

    app.command("backup", "true", cron="0 3 * * *")
"""
NGINX = """
    daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
    events {{}}
    http {{
        access_log off;
        client_body_temp_path {folder}/temp; proxy_temp_path {folder}/temp;
        fastcgi_temp_path {folder}/temp; uwsgi_temp_path {folder}/temp;
        scgi_temp_path {folder}/temp;
        server {{
            listen 127.0.0.1:{port} ssl;
            ssl_certificate {folder}/site.pem; ssl_certificate_key {folder}/site.pem;
            location /jobs/ {{
                proxy_pass http://{behind}/;
                proxy_set_header Host $http_host;
                proxy_set_header X-Forwarded-Proto $scheme;
            }}
        }}
    }}
"""
TOO_WIDE = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"


def load(project):
    """Of 20 charges, 5 fail for one cause and 1 for another."""
    shop = project.load(SHOP)
    shop.charge.enqueue_many({"order": n, "password": "hunter2"} for n in range(1, 21))
    shop.app.drain()
    return shop


def behind_nginx(project, link):
    """A proxy with TLS, which strips the prefix."""
    port, folder = servers.free_port(), project.folder
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "site.pem"
    )
    settings = NGINX.format(folder=folder, port=port, behind=urlsplit(link).netloc)
    (folder / "nginx.conf").write_text(settings)
    project.spawn([need("nginx"), "-e", "stderr", "-c", str(folder / "nginx.conf")])
    until((folder / "nginx.pid").exists, what="nginx to listen")
    return f"https://127.0.0.1:{port}/jobs/"


def figure(page, label):
    return page.locator(".figures > *", has=page.get_by_text(label, exact=True)).locator("b")


def test_an_incident_is_found_understood_and_mended(project, serve, visit):
    shop = load(project)
    page = visit(behind_nginx(project, serve(project, "--prefix", "/jobs")))
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    expect(figure(page, "Done")).to_have_text("14")
    expect(figure(page, "Failed")).to_have_text("6")

    page.get_by_role("link", name="6 jobs of charge failed").click()
    bank = page.locator("tr", has_text="ConnectionError: the bank refused order …")
    expect(bank.locator("[data-label=Failed]")).to_have_text("5")
    bank.get_by_role("link", name="charge", exact=True).click()
    expect(figure(page, "Done")).to_have_text("14")
    expect(figure(page, "Failure rate")).to_have_text("30%")

    bank.get_by_role("link", name="Retry failed").click()
    expect(page.locator("h1")).to_have_text("Retry 5 jobs?")
    late = shop.charge.enqueue(24)  # It fails in the same way, after the question was asked.
    shop.app.drain()
    project.release("mended")
    page.get_by_role("button", name="Retry 5 jobs").click()
    expect(bank.locator("[data-label=Failed]")).to_have_text("1")
    assert shop.app.drain() == 5 and late.state == "failed"

    page.get_by_role("link", name="ValueError: unlucky").click()
    page.get_by_role("link", name="Edit and enqueue").click()
    expect(page.get_by_label("password")).to_have_value("***")
    page.get_by_label("order").fill("thirteen")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text("Argument 'order'")
    page.get_by_label("order").fill("14")
    page.get_by_label("note").fill("007")
    page.keyboard.press("Enter")
    expect(page.locator("#heading .badge")).to_have_text("ready")
    assert shop.app.drain() == 1 and project.notes("charged", 14, "007", "hunter2")

    page.get_by_role("link", name="Changes").click()
    expect(page.locator("#changes tbody tr")).to_contain_text(["enqueued job", "retried 5 jobs"])
    expect(page.locator("#changes tbody tr").first).to_contain_text("Ada")


def test_a_durable_function_is_signalled_and_retried_from_a_step(local, serve, visit):
    shop = local.load(SHOP)
    job = shop.fulfil.enqueue()
    local.start(workers=1)
    page = visit(f"{serve(local)}jobs/{job.id}")
    expect(page.locator("#steps .step.done")).to_have_count(2)
    page.get_by_label("Send approved with").fill("by Ada")
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_have_text('"by Ada"')

    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("tr", has_text="invoice").get_by_role("button", name="Retry from here").click()
    local.wait("invoiced", count=2)
    assert job.result(timeout=30) == "by Ada"
    assert len(local.notes("reserved")) == 1 and len(shop.app.jobs(task="pack")) == 2


@pytest.mark.long
@pytest.mark.timeout(300)
def test_every_page_fits_a_phone_and_passes_axe_in_both_themes(local, serve, visit):
    shop = load(local)
    boxes = [shop.pack.step(box) for box in ("small", "odd", "large")]
    last = shop.app.chain(shop.charge.step(1), boxes, shop.charge.step(2)).jobs[-1]
    durable = shop.fulfil.enqueue()
    shop.app.drain()
    local.start(workers=1)
    maintenance.pause(shop.app.store, until="1h")
    base = serve(local)
    page, axe = visit(base), Axe()
    paths = [link.get_attribute("href")[1:] for link in page.locator("header nav a").all()]
    paths += [
        "jobs/4",
        f"jobs/{last.id}",
        f"jobs/{durable.id}",
        "task?name=charge",
        "schedule?name=backup",
    ]
    paths += ["schedule/edit?name=backup", "enqueue?from=4", "enqueue?task=charge&schedule=1"]
    paths += ["confirm?do=retry-all&state=failed", "resource?name=printer", "nothing"]
    findings = []
    for number, path in enumerate(paths):
        page.goto(base + path)
        for theme, width in ("light", 1280), ("dark", 375):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": 800})
            findings += [
                (path, theme, found["id"], found["nodes"][0]["html"])
                for found in axe.run(page).response["violations"]
                if found["impact"] in ("serious", "critical")
            ]
            if page.locator("html, .scroll").evaluate_all(TOO_WIDE):
                findings.append((path, theme, "too wide"))
            if (
                page.locator("tbody td:not(:empty)").filter(visible=False).count()
                and "timeline" not in path
            ):
                findings.append((path, theme, "a column is hidden"))
            if folder := os.environ.get("FUSEE_TEST_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{number:02}-{theme}.png", full_page=True)
    assert findings == []
