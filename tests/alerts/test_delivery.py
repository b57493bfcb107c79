"""Alerts, pings and mail reach real servers, and their addresses stay secret and fixed."""

import json
import os
import subprocess
import sys

import pytest
from support.waiting import until

from fusee.alerts import outbox
from fusee.model.declarations.targets import PING

FAILS = "app.task(name='bad', retry=0)(lambda: 1 / 0)"


def test_an_alert_arrives_by_mail(local, smtp):
    url = f"mailto://127.0.0.1:{smtp.port}?from=fusee@example.com&to=ops@example.com"
    local.load(FAILS, notify=url).app.enqueue("bad")
    local.drain()
    [mail] = smtp.handler
    assert mail["Subject"] == "[Fusee] bad has failed"
    assert "ZeroDivisionError" in mail.get_body(("plain",)).get_content()


def test_a_refused_alert_is_retried_and_its_url_shows_nowhere(local, web, cli):
    web.refusals = 1
    app = local.load(FAILS, notify=f"json://ops:s3cret@{web.host}/hooks/t0ken").app
    app.enqueue("bad")
    node = local.drain()
    [(path, body, _)] = web.seen
    assert (path, body["title"], body["type"]) == (
        "/hooks/t0ken",
        "[Fusee] bad has failed",
        "failure",
    )
    [alert] = app.jobs(queue="fusee-alerts")
    assert (alert.state, alert.attempts) == ("done", 2)
    tables = ("fusee_history", "fusee_attempt", "fusee_event", "fusee_task")
    rows = app.store.read(lambda db: [db.query(f"SELECT * FROM {table}") for table in tables])
    assert "503" in repr(rows)
    assert not any(secret in repr(rows) + node.log() for secret in ("s3cret", "t0ken"))


def test_no_listing_shows_a_schedule_s_urls(local, web, cli):
    urls = ("--notify", f"json://{web.host}/s3cret", "--ping", f"http://{web.host}/s3cret")
    db = ("--db", local.database)
    said = cli(*db, "add", "s", "--cron", "0 0 1 1 *", *urls, "--", "exit 1")
    said += cli(*db, "trigger", "s") + cli(*db, "run", "--drain")
    for words in (["status", "--json"], ["why", "s"], ["why", "s", "--json"], ["jobs", "--json"]):
        said += cli(*db, *words)
    assert sorted(path for path, _, _ in web.seen) == ["/s3cret", "/s3cret/fail", "/s3cret/start"]
    assert "s3cret" not in said


def test_an_inserted_row_chooses_neither_address_nor_program(local, web):
    app = local.load(FAILS, notify=f"json://{web.host}/ours").app
    app.enqueue("bad")
    local.drain()
    courier, theirs = app.jobs(queue="fusee-alerts")[0].task, f"json://{web.host}/theirs"
    args = {"kind": "x", "title": "t", "message": "m", "url": theirs, "to": theirs}
    touch = [sys.executable, "-c", "open('touched', 'w')"]
    for options in (None, {"command": touch}, {"env": {"FUSEE_DELIVER_TO": theirs}}):
        row = (courier, json.dumps(args), options and json.dumps(options))
        app.store.transact(
            lambda db, row=row: db.insert("fusee_job", ["task", "args", "options"], [row])
        )
    local.drain()
    assert [path for path, _, _ in web.seen] == ["/ours"] * 2
    assert [job.state for job in app.jobs(task=courier)] == ["failed", "failed", "done", "done"]
    assert not (local.folder / "touched").exists()


@pytest.mark.databases("postgres")
def test_an_address_that_only_a_shared_database_names_needs_trust(cluster, web):
    app = cluster.load("app.schedule(name='tick', cron='0 0 1 1 *')(lambda: None)").app
    app.schedules["tick"].edit(ping=f"http://{web.host}/edited")
    app.schedules["tick"].trigger()
    assert "--allow-stored-commands" in cluster.drain().log()
    assert web.seen == []
    cluster.drain(allow_stored_commands=True)
    assert [path for path, _, _ in web.seen] == ["/edited/start", "/edited"]


def test_pings_tell_start_success_and_failure_in_order(local, web):
    app = local.load(f"""
        @app.schedule(cron="0 0 1 1 *", ping="http://me:pw@{web.host}/ping/abc?create=1")
        def nightly():
            assert not released("break")
    """).app
    local.start()
    app.schedules["nightly"].trigger().result(20)
    local.release("break")
    app.schedules["nightly"].trigger()
    ends = ("/start", "", "/start", "/fail")
    assert [path for path, _, _ in web.wait(4)] == [f"/ping/abc{end}?create=1" for end in ends]
    assert web.seen[0][2]["Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        ("OK", 0, ""),
        ("OK (not found)", outbox.HOPELESS, "knows no check at this URL"),
        ("OK (rate limited)", 1, "too many"),
    ],
)
def test_a_ping_that_healthchecks_ignores_has_failed(web, answer, code, message):
    web.answer = answer.encode()
    task = outbox.delivery_task(PING, outbox.Recipient(f"http://me@{web.host}/s3cret"), {})
    done = subprocess.run(
        task.options["command"],
        env=os.environ | task.options["env"],
        input='{"event": "success"}',
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(web.seen)) == (code, 1)
    assert message in done.stderr and "s3cret" not in done.stderr
    assert web.seen[0][2]["Authorization"] == "Basic bWU6"  # "me:", with an empty password


def test_a_loop_does_not_ping_at_each_call(local, web):
    app = local.load(f"""
        @app.loop(idle="10ms", ping="http://{web.host}/loop")
        def spin():
            note("call")
    """).app
    local.start()
    local.wait("call", count=20)
    assert web.wait(1)[0][0] == "/loop"
    assert len(app.jobs(queue="fusee-alerts")) == 1


def test_output_is_mailed_as_cron_did(local, sendmail):
    app = local.load("""
        never = {"cron": "0 0 1 1 *", "mailto": "root, ops@example.com"}
        sender = {"MAILFROM": "c@x.org"}
        app.command("loud", "echo grüß; echo .; echo oops >&2", env=sender, **never)
        app.command("quiet", "false", **never)
        app.command("fine", "echo fine", mail_on="failure", **never)
        app.command("bad", "echo bad; exit 3", mail_on="failure", **never)
        app.command("odd", "echo odd", cron="0 0 1 1 *", mailto="-oQ/tmp")
    """).app
    for name in ("loud", "quiet", "fine", "bad", "odd"):
        app.schedules[name].trigger()
    local.drain()
    bad, loud = sorted(sendmail(), key=lambda mail: mail.get_content())
    assert (bad.get_content(), loud.get_content()) == ("bad\n", "grüß\n.\noops\n")
    assert loud["X-Argv"] == "-i -f c@x.org root ops@example.com"
    assert bad["Subject"].startswith("Cron <") and bad["Subject"].endswith("> echo bad; exit 3")
    [refused] = app.jobs(state="failed", queue="fusee-alerts")
    assert "must be users or mail addresses" in refused.error


def test_an_imported_mailto_mails(local, sendmail, cli):
    (local.folder / "crontab").write_text(
        "MAILTO=ops\nMAILFROM=c@x.org\n0 0 1 1 * db_pass=k9 echo hello\n"
    )
    db = ("--db", local.database)
    cli(*db, "import", "crontab")
    [schedule] = json.loads(cli(*db, "status", "--json"))
    cli(*db, "trigger", schedule["name"])
    cli(*db, "run", "--drain")
    [mail] = sendmail()
    assert (mail["X-Argv"], mail.get_content()) == ("-i -f c@x.org ops", "hello\n")
    assert mail["Subject"].endswith("> db_pass=*** echo hello")
    assert "=k9" not in cli(*db, "jobs", "--json")


def test_what_is_missing_is_named_at_the_start(local):
    local.load(
        "app.command('a', 'true', cron='0 0 1 1 *', mailto='root', notify='task:pager')",
        notify="json://127.0.0.1/s3cret",
    )
    hidden = f"import sys; sys.modules['apprise'] = None; import {local.name} as m; m.app.run()"
    node = local.spawn([sys.executable, "-c", hidden])
    assert node.wait() != 0
    assert "pip install 'fusee[alerts]'" in node.log() and "s3cret" not in node.log()
    log = local.drain().log()
    assert "no sendmail" in log and "task pager, which nobody has declared" in log


def test_notify_test_tries_every_target_and_needs_no_node(local, web, cli):
    local.load(
        """
        app.command("page", [sys.executable, "-c", "exit('no pager')"])
        app.schedule(name="s", every="1h", notify=[lambda a: note(a["kind"]), "task:page"])(print)
        """,
        notify=[f"json://{web.host}/s3cret", "nosuch://s3cret"],
    )
    said = cli("-A", local.file, "notify", "test", code=1)
    assert "json://***: sent" in said and "apprise cannot use nosuch://***" in said
    assert "task:page: FAILED: the command exited with code 1: no pager" in said
    assert "s3cret" not in said
    assert len(web.seen) == len(until(lambda: local.notes("test"))) == 1
