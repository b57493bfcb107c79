"""Tokens, cookies, hosts, cross-site writes, and what the web may neither write nor show."""

import re
import socket
import subprocess
import sys

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from support.project import alive
from support.waiting import until

import fusee
from fusee.admin.listings import changes, resources
from fusee.admin.operations import switches
from fusee.cli.main import main
from fusee.web import address, dashboard, routing, server
from fusee.web.security import access

ROUTES = [
    (one.method, one.path.format(id=1, name="tick") + "?name=tick&task=add&do=cancel&id=1")
    for one in [*routing._API, *routing._UNDESCRIBED]
    if one.path != "/sign-out"
]


@pytest.fixture
def app(local):
    shop = local.load("""
        @app.task(name="add")
        def add(a: int, b: int): return a + b
    """)
    switches.add(shop.app.store, "tick", {"command": "true", "every": "1h"})
    resources.change(shop.app.store, "tick", {"limit": 1}, create=True)
    shop.add.enqueue(1, 2)
    return shop.app


def test_without_a_right_token_only_healthz_answers(app, connect):
    client = connect(app, None)
    others = [("GET", "/static/fusee.css"), ("GET", "/nothing"), ("GET", "/healthz/../api/jobs")]
    for headers in {}, {"authorization": "Bearer wrong"}, {"cookie": "fusee=wrong"}:
        answers = {(m, p): client.request(m, p, headers=headers) for m, p in ROUTES + others}
        opened = [path for (_, path), answer in answers.items() if answer.status_code != 401]
        assert opened == ["/healthz?name=tick&task=add&do=cancel&id=1"]
    assert client.get("/healthz").json() == {"ok": True}


def test_the_read_token_reads_everything_and_changes_nothing(app, connect):
    client = connect(app, "read")
    for method, path in ROUTES:
        expected = 403 if method != "GET" else 404 if "/static" in path else 200
        assert client.request(method, path).status_code == expected, path
    assert "Run now" not in client.get("/schedules").text


def test_the_enqueue_token_follows_only_its_own_jobs(app, connect):
    client = connect(app, "enqueue")
    allowed = [(m, p) for m, p in ROUTES if client.request(m, p).status_code != 403]
    assert [path.partition("?")[0] for _, path in allowed] == [
        *("/api/jobs", "/healthz", "/api/openapi.json")
    ]
    made = client.post("/api/jobs", json={"task": "add", "args": [3, 4]}).json()
    assert client.get(made["url"]).json()["args"] == [3, 4]
    assert client.get(made["url"].replace(f"/{made['id']}?", "/1?")).status_code == 403


def test_the_link_signs_in_and_leaves_no_token_in_address_or_cookie(app, connect, tokens):
    client = connect(app, None)
    answer = client.get(f"/jobs?state=ready&token={tokens['admin']}")
    assert answer.headers["location"] == "/jobs?state=ready"
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and tokens["admin"] not in cookie
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    client.post("/sign-out", headers={"origin": "http://localhost"})
    assert client.get("/").status_code == 401
    assert client.get(f"/?token={tokens['enqueue']}").status_code == 401
    for target in "//example.test", "\\example.test":
        answer = client.post("/sign-in", data={"token": tokens["read"], "to": target})
        assert re.fullmatch(r"/(%5C)?example.test", answer.headers["location"])


def test_writes_from_other_sites_are_refused(app, connect, tokens):
    client = connect(app, None)
    client.get(f"/?token={tokens['admin']}")
    own = {"origin": "http://localhost"}

    def switch_off(headers):
        return client.post("/schedule?name=tick", data={"do": "off"}, headers=headers).status_code

    for origin in "http://example.test", "http://localhost:81", "null":
        assert switch_off({"origin": origin}) == 403
    assert switch_off({"sec-fetch-site": "same-site"}) == switch_off({}) == 403
    assert client.post("/api/schedules/tick/off", headers=own).status_code == 401
    assert app.schedules["tick"].status == "ON"
    assert switch_off(own) == 303
    assert app.schedules["tick"].status == "OFF"


def test_it_answers_only_to_its_own_names(app, connect):
    client = connect(app, hosts=["jobs.example.test"])
    for host in "127.0.0.1:9", "[::1]:9", "LOCALHOST", "jobs.example.test:443":
        assert client.get("/api/nodes", headers={"host": host}).status_code == 200
    for host in "example.test", "localhost.example.test", "localhost@example.test", "":
        assert client.get("/api/nodes", headers={"host": host}).status_code == 400


def test_a_large_body_is_refused_with_or_without_a_length(app, connect):
    client = connect(app)
    assert client.post("/api/jobs", content=b" " * 1_100_000).status_code == 413
    assert client.post("/api/jobs", content=iter([b" " * 600_000] * 2)).status_code == 413


DANGEROUS = {
    **dict.fromkeys(("command", "cwd", "shell", "user", "stdin"), "x"),
    "env": {"A": "b"},
    "inherit_env": True,
    "mailto": "a@example.test",
    "notify": ["task:add"],
    "ping": "http://example.test/",
}


def test_commands_cannot_be_written_unless_that_is_switched_on(app, connect):
    client = connect(app)
    before = client.get("/api/schedules/tick").json()["options"]
    for name, value in DANGEROUS.items():
        assert client.patch("/api/schedules/tick", json={name: value}).status_code == 403
        assert client.post("/schedule/edit?name=tick", data={name: "x"}).status_code == 403
        assert client.post("/api/jobs", json={"task": "tick", name: value}).status_code == 400
    assert client.post("/api/jobs", json={"task": "fusee.mail.0123456789"}).status_code == 403
    new = {"name": "new", "options": {"command": "date", "every": "1h"}}
    assert client.post("/api/schedules", json=new).status_code == 403
    assert client.get("/api/schedules/tick").json()["options"] == before

    trusted = connect(app, allow_commands=True)
    assert trusted.post("/api/schedules", json=new).status_code == 200
    assert trusted.patch("/api/schedules/new", json={"command": "id"}).json()["command"] == "id"


def test_no_page_or_call_shows_a_secret(app, connect):
    options = {
        "command": "TOKEN='a SECRET' sync mysql://me:SECRET@x@db/shop http://host:80/@kept",
        "env": {"KEY": "SECRET"},
        "stdin": "SECRET",
        "notify": ["json://SECRET/SECRET"],
        "ping": "https://example.test/SECRET",
    }
    switches.edit(app.store, "tick", options)
    app.job(1).cancel()
    app.enqueue("tick", ["x" * 140 + "https://me:SECRET" + "y" * 40 + "@host?password=SECRET"])
    from_php = '["https:\\/\\/me:SECRET@host", "' + "x" * 700 + '"]'
    sql = "INSERT INTO fusee_job (task, args) VALUES ('add', ?)"
    app.store.transact(lambda db: db.execute(sql, from_php))
    client = connect(app, allow_commands=True)
    paths = [path for method, path in ROUTES if method == "GET"] + ["/jobs/2", "/api/jobs/2"]
    everything = "".join(client.get(path).text for path in paths)
    assert "SECRET" not in everything
    assert "mysql://me:***@db/shop http://host:80/@kept" in everything and "KEY=***" in everything


def test_it_works_mounted_under_a_path(app, tokens):
    site = Starlette(routes=[Mount("/admin/jobs", dashboard(app))])
    client = TestClient(site, "http://localhost")
    page = client.get(f"/admin/jobs/schedules?token={tokens['admin']}").text
    links = set(re.findall(r'(?:href|src)="([^"#]+)"', page))
    assert len(links) > 12
    assert {client.get(link.replace("&amp;", "&")).status_code for link in links} == {200}


def test_there_is_no_dashboard_without_a_token(app, monkeypatch):
    monkeypatch.setenv("FUSEE_WEB_TOKEN", " ")
    with pytest.raises(fusee.UsageError, match="FUSEE_WEB_TOKEN"):
        dashboard(app)


def test_a_missing_database_is_a_503_that_tells_strangers_nothing(tmp_path, connect):
    answer = connect(tmp_path / "missing.db", None).get("/healthz")
    assert answer.status_code == 503 and "missing" not in answer.text
    assert connect(tmp_path / "missing.db").get("/").status_code == 503


def test_an_address_with_no_host_is_loopback():
    assert {address.parse(text) for text in ("80", ":80", "127.0.0.1:80")} == {("127.0.0.1", 80)}
    assert address.parse("[::1]:80").url() == "http://[::1]:80/"
    with pytest.raises(fusee.UsageError, match="65535"):
        address.parse("70000")


def test_a_receipt_outlasts_a_restart_of_a_server_that_made_its_own_token(app, local, serve):
    env = {"FUSEE_WEB_TOKEN": "", "FUSEE_WEB_ENQUEUE_TOKEN": "enqueuer"}
    assert main(["-A", str(local.file), "add", "greet", "--manual", "--", "echo"]) == 0
    headers = {"authorization": "Bearer enqueuer"}
    with httpx.Client(trust_env=False, timeout=60, headers=headers) as client:
        before = serve(local, env=env).partition("/?")[0]
        url = client.post(f"{before}/api/jobs", json={"task": "greet"}).json()["url"]
        after = serve(local, env=env).partition("/?")[0]
        assert client.get(after + url).json()["state"] == "ready"


def test_a_server_that_cannot_keep_its_token_makes_one_for_this_run(app, local, serve):
    (local.folder / "state").mkdir()
    env = {"FUSEE_WEB_TOKEN": "", "FUSEE_STATE_DIR": str(local.folder / "state")}
    first = serve(local, env=env)
    [kept] = (local.folder / "state/web-tokens").iterdir()
    kept.unlink()
    kept.mkdir()  # Not even root can write this as a file.
    second = serve(local, env=env)
    assert second.partition("?")[2] not in first


def test_the_command_prints_a_link_that_works(app, local, serve):
    link = serve(local, "--prefix", "/jobs/", env={"FUSEE_WEB_TOKEN": ""})
    assert re.fullmatch(r"http://127.0.0.1:\d+/jobs/\?token=[\w-]{32}", link)
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
        overview = client.get(link).text
        assert "No node is alive" in overview
        for page in overview, client.get(link.split("?")[0] + "jobs/1").text:
            assert f"fusee -A {local.file} run" in page


def test_a_port_in_use_is_one_clear_sentence(app, local):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "fusee", "--db", local.database, "web", port]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and done.stderr.startswith("Error: The dashboard cannot listen")


def test_run_with_web_serves_beside_the_node_and_ends_with_it(app, local):
    command = [sys.executable, "-m", "fusee", "-A", str(local.file), "run", "--web", "0"]
    node = local.spawn(command, {"FUSEE_WEB_TOKEN": ""})
    node.logged("The dashboard is at", timeout=60)
    link, family = re.search(r"http://[^\s\"]+", node.log())[0], node.family()
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
        assert f"PID {node.pid}" in client.get(link.replace("/?", "/nodes?")).text
    node.kill()
    until(lambda: not any(alive(process.pid) for process in family))


def test_a_cookie_ends_with_its_sign_out_in_every_process_and_with_its_month(
    project, connect, tokens, monkeypatch
):
    app = project.load().app
    browser, other_browser, other_process = (connect(app, None) for _ in range(3))
    for client in browser, other_browser:
        client.post("/sign-in", data={"token": tokens["admin"], "name": "Ada"})
    copy = {"cookie": f"fusee={browser.cookies['fusee']}", "origin": "http://localhost"}

    def pause():
        return other_process.post("/queues?name=mail", data={"do": "pause"}, headers=copy)

    assert pause().status_code == 303
    [change] = changes.listed(app.store, 5)
    assert (
        change["who"].startswith("Ada, with the admin token") and change["interface"] == "dashboard"
    )
    browser.post("/sign-out", headers={"origin": "http://localhost"})
    assert pause().status_code == other_process.get("/", headers=copy).status_code == 401
    assert other_browser.get("/").status_code == 200

    monkeypatch.setattr(access, "SIGN_IN_SECONDS", -1)
    old = browser.post("/sign-in", data={"token": tokens["admin"]}).headers["set-cookie"]
    assert other_process.get("/", headers={"cookie": old.partition(";")[0]}).status_code == 401


def test_a_reader_cannot_rewrite_their_cookie(app, connect, tokens):
    client = connect(app, None)
    client.get(f"/?token={tokens['read']}")
    forged = client.cookies["fusee"].replace(b"read".hex(), b"admin".hex())
    assert connect(app, None).get("/", headers={"cookie": f"fusee={forged}"}).status_code == 401


def test_the_cookie_is_secure_behind_any_proxy_with_tls(app, connect, tokens):
    link = f"/?token={tokens['admin']}"
    answer = connect(app, None).get(link, headers={"x-forwarded-proto": "https"})
    assert "Secure" in answer.headers["set-cookie"]
    assert "Secure" not in connect(app, None).get(link).headers["set-cookie"]


def test_a_prefix_like_a_page_s_name_works_stripped_or_not(app, tokens):
    headers = {"authorization": f"Bearer {tokens['admin']}"}
    site = server._mounted_at("/jobs", dashboard(app))
    client = TestClient(site, "http://localhost", headers=headers)
    for path, title in (
        ("/", "Overview"),
        ("/jobs", "Jobs"),
        ("/jobs/1", "add #1"),
        ("/queues", "Queues"),
    ):
        for sent in path, f"/jobs{path}":
            assert re.search(f"<title>.*{title} · Fusee", client.get(sent).text), sent


def test_healthz_notices_a_file_that_was_overwritten(app, local, connect):
    client = connect(local.database, None)
    assert client.get("/healthz").status_code == 200
    # Another process does it, since closing the file here would drop SQLite's locks on it.
    script = "import sys; [open(name, 'r+b').write(b'x' * 8192) for name in sys.argv[1:]]"
    files = [local.database + ending for ending in ("", "-wal", "-shm")]
    subprocess.run([sys.executable, "-c", script, *files], check=True)
    assert client.get("/healthz").status_code == 503
