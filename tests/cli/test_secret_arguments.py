"""A job gets its secret arguments, and nobody who looks at it does."""

import sqlite3

import pytest
from starlette.testclient import TestClient

import fusee
from fusee.web import dashboard

TASKS = """
    import logging

    @app.task(name="connect", retry=0, secret=["card", "order.iban"])
    def connect(host, password, card=None, order=None, token=None, padding=""):
        note("got", password, card)
        print("trying", password)
        logging.getLogger("shop").warning("card %s", card)
        fusee.current().heartbeat(password)
        raise ValueError(f"{host} refused {password!r}")
"""
SECRETS = ("pw-4411", "4111222233334444", "tk-9020", "NO9386011117947")


def client_for(app, monkeypatch):
    monkeypatch.setenv("FUSEE_WEB_TOKEN", "admin-token-0123456789")
    headers = {"authorization": "Bearer admin-token-0123456789"}
    return TestClient(dashboard(app), "http://localhost", headers=headers)


def test_no_listing_page_reply_or_log_shows_them(any_cli, monkeypatch):
    cli, project = any_cli, any_cli.project
    shop = project.load(TASKS)
    password, card, token, iban = SECRETS
    jobs = [
        shop.connect.enqueue("db1", password, int(card), {"iban": iban}, token),
        shop.connect.enqueue(host="db2", password=password, card=card, padding="x" * 1000),
    ]
    web = client_for(shop.app, monkeypatch)

    def everything_shown():
        texts = [cli("jobs").out, cli("jobs", "--json").out]
        texts += [web.get(path).text for path in ("/", "/jobs", "/api/jobs")]
        for job in jobs:
            texts += [cli(command, job.id).out for command in ("show", "why", "logs")]
            texts += [web.get(f"{path}/{job.id}").text for path in ("/jobs", "/api/jobs")]
        return "\n".join(texts)

    before_any_node = everything_shown()
    assert cli.json("show", jobs[0].id)["args"] == ["db1", "***", "***", {"iban": "***"}, "***"]
    jobs.append(shop.app.job(fusee.App(project.database).enqueue("connect", ["db3", password]).id))
    log = project.drain().log()
    shown = before_any_node + everything_shown() + log
    assert [secret for secret in SECRETS if secret in shown] == []
    assert "db1 refused '***'" in log and "trying ***" in cli("logs", jobs[2].id).out
    assert [note.words[1] for note in project.notes("got")] == [password] * 3
    assert jobs[0].args[1] == password


def test_a_name_that_is_declared_later_hides_older_jobs_and_rows_from_sql(cli):
    older = cli.project.load("@app.task(name='pay')\ndef pay(card): ...").pay.enqueue("4111")
    older.cancel()
    cli.project.load("@app.task(name='pay', secret='card')\ndef pay(card): ...").app.drain()
    with sqlite3.connect(cli.project.database) as db:
        db.execute("""INSERT INTO fusee_job (task, args) VALUES ('pay', '["4112"]')""")
    db.close()
    cli("enqueue", "other", '{"pin": 1234, "n": 1}', "--secret", "pin")
    assert [job["args"] for job in cli.json("jobs")] == [{"pin": "***", "n": 1}, ["***"], ["***"]]


def test_the_command_line_and_http_take_secret_and_meta(cli, monkeypatch):
    shop = cli.project.load("app.task(name='pay')(lambda pin: None)")
    shop.app.drain()
    cli("enqueue", "pay", "[1234]", "--secret=pin", '--meta={"tenant": 7}')
    call = {"task": "pay", "args": [1234], "secret": ["pin"], "meta": {"tenant": 7}}
    web = client_for(shop.app, monkeypatch)
    assert web.post("/api/jobs", json=call).status_code == 201
    for job in 1, 2:
        shown = web.get(f"/api/jobs/{job}").json()
        assert (shown["args"], shown["meta"]) == (["***"], {"tenant": 7})
    assert '"tenant": 7' in cli("show", 1).out
    assert [len(cli.json("jobs", "--search", text)) for text in ("1234", "pay")] == [0, 2]


def test_a_mistyped_name_is_refused():
    with pytest.raises(fusee.UsageError, match=r"no parameter 'crad'.*'card'"):
        fusee.App().task(name="pay", secret=["crad"])(lambda card: None)
