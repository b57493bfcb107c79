"""Plain mail: alerts, the daily report, and a run's whole output."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from support.mail import mail_server
from support.waiting import until

import fusee
from fusee.alerts import mailing, outbox
from fusee.alerts.daily_report import DailyReport
from fusee.errors import FuseeError, UsageError
from fusee.model import limits
from fusee.model.declarations.mail import MailSettings
from fusee.node.cluster.membership import Membership
from fusee.store.database import Database
from fusee.timing import moments
from fusee.timing.moments import DAY, SECOND

HOUR = 3600 * SECOND


def test_one_setting_mails_failures_and_recoveries_whatever_else_a_schedule_has(
    cli, sendmail, tmp_path
):
    commands = {"plain": "", "own": 'notify = "task:pager"', "silent": "notify = []"}
    (tmp_path / "fusee.toml").write_text(
        'database = "jobs.db"\nalert_mail = ["root", "ops@example.com"]\n'
        '[commands.pager]\ncommand = "true"\n'
        + "".join(
            f'[commands.{name}]\ncommand = "ls fixed"\nevery = "1d"\n{more}\n'
            for name, more in commands.items()
        )
    )
    cli("migrate")
    for _ in range(2):
        for name in commands:
            cli("trigger", name)
        cli("run", "--drain")
        (tmp_path / "fixed").touch()
    mails = {mail["Subject"]: mail for mail in sendmail()}
    assert sorted(mails) == [
        f"[Fusee] {name} has {news}"
        for name in ("own", "plain")
        for news in ("failed", "recovered")
    ]
    failure = mails["[Fusee] plain has failed"]
    assert failure["X-Argv"] == "-i root ops@example.com" and "fixed" in failure.get_content()

    def listed(*words):
        return sorted(job["task"][:12] for job in json.loads(cli("jobs", "--json", *words)))

    assert listed() == sorted([*commands, "pager"] * 2)
    assert listed("--internal") == ["fusee.alert."] * 4
    assert len(listed("--queue=fusee-alerts")) == 6 and "fusee-alerts" not in cli("queues")


def test_output_is_mailed_whole_although_less_of_it_is_kept(local, cli, sendmail):
    app = local.load(f"""
        never = {{"cron": "0 0 1 1 *"}}
        app.command("command", "seq 1 50000", mailto="command", **never)
        endless = "yes {"y" * 70} | head -c {limits.MAILED_OUTPUT + 1000}"
        app.command("endless", endless, mailto="endless", **never)

        @app.schedule(name="function", mailto="function", **never)
        def function():
            for number in range(1, 50001):
                print(number)
    """).app
    for schedule in app.schedules.values():
        schedule.trigger()
    local.drain()
    texts = {mail["To"]: mail.get_content() for mail in sendmail()}
    assert texts["command"] == texts["function"] == "".join(f"{n}\n" for n in range(1, 50001))
    assert "[... 1,000 bytes left out ...]" in texts["endless"]
    assert "157,822 bytes left out" in cli("--db", local.database, "logs", "command")


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose certificate this process trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.mark.filterwarnings("ignore:.*(login_data|TLS)")
def test_a_password_goes_only_over_verified_tls_and_into_no_error(tls, smtp, monkeypatch):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"s3cret/@", handled=False)

    def send(scheme, server, password="${SMTP_PASSWORD}"):
        url = f"{scheme}://me%40example.com:{password}@127.0.0.1:{server.port}"
        monkeypatch.setenv(outbox.SMTP, url)
        mailing.send("a@example.com, b@example.com", "grüß\nBcc: c@example.com", "grüß\n.\n")

    monkeypatch.setenv("SMTP_PASSWORD", "s3cret/@")
    starting = mail_server(tls_context=tls, authenticator=check, auth_required=True)
    wrapped = mail_server(ssl_context=tls, authenticator=check, auth_require_tls=False)
    with starting as first, wrapped as second:
        send("smtp", first)
        send("smtps", second)
        for [mail] in first.handler, second.handler:
            assert (mail["From"], mail["Bcc"]) == ("me@example.com", None)
            assert mail.get_content().splitlines() == ["grüß", "."] and mail["Date"]
        with pytest.raises(FuseeError, match="did not take the mail") as refusal:
            send("smtp", first, "s3cret-wrong")
        assert "s3cret" not in str(refusal.value)
        with pytest.raises(FuseeError, match="offers no TLS"):
            send("smtp", smtp)
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(FuseeError, match="CERTIFICATE_VERIFY_FAILED"):
            send("smtp", first)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alert_mail": "-oQ/tmp"}, "bare address"),
        ({"alert_mail": "Ops <ops@example.com>"}, "bare address"),
        ({"report_mail": "ops", "report_at": "25:00"}, "time of day"),
        ({"report_at": "07:00"}, "who gets the report"),
        ({"smtp": "mail.example.com"}, "must be a URL"),
        ({"smtp": "smtp://me:s3/cret@example.com"}, "Percent-encode"),
        ({"smtp": "smtp://example.com?ssl=1"}, "only the options"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        fusee.App("unused.db", **settings)
    assert "cret" not in str(refusal.value)


def test_the_report_is_enqueued_once_a_day_however_many_nodes_run(database, monkeypatch):
    store, noon = Database(database), 20_000 * DAY + 12 * HOUR
    store.dialect.clock = str(noon)
    monkeypatch.setattr(moments, "now", lambda: noon)
    store.read(lambda db: db.now())
    members = [Membership(store, 86400 * 99, {}) for _ in range(3)]
    reports = list(map(DailyReport, members))
    for member, report, zone in zip(members, reports, ("UTC", "UTC", "Etc/GMT+3"), strict=True):
        member.join()
        member.declare(fusee.App(database).registry.declarations())
        report.learn(MailSettings(report_mail="ops", timezone=zone))
    reports[0].run()

    def periods_after(hours):
        store.advance_clock(hours * HOUR)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(DailyReport.run, reports[:2]))
        reports[2].run()
        rows = store.read(lambda db: db.column("SELECT args FROM fusee_job ORDER BY id"))
        return [(one["since"][8:13], one["until"][8:13]) for one in map(json.loads, rows)]

    assert periods_after(18) == []
    assert periods_after(1) == periods_after(4) == [("04T07", "05T07")]
    assert periods_after(3 * 24)[1:] == [("05T07", "08T07")]  # no node ran in between
    for member in members:
        member.leave()
    store.close()


def test_a_node_makes_the_report_and_sends_it_through_smtp(local, smtp):
    app = local.load(
        "app.command('broken', [sys.executable, '-c', 'exit(\"no disk\")'], retry=0)",
        report_mail="boss@example.com",
        smtp=f"smtp://127.0.0.1:{smtp.port}?from=fusee+daily@example.com",
    ).app
    app.enqueue("broken")
    local.drain()

    def go_back_a_day(db):
        db.execute("UPDATE fusee_app SET reported = reported - ?", DAY)
        db.execute("UPDATE fusee_history SET finished = (SELECT reported + 1 FROM fusee_app)")

    app.store.transact(go_back_a_day)
    local.start()
    [mail] = until(lambda: smtp.handler)
    assert mail["Subject"] == "[Fusee] daily report: 1 run, 1 failed, 0 skipped"
    assert (mail["From"], mail["To"]) == ("fusee+daily@example.com", "boss@example.com")
    assert "broken" in mail.get_content() and "no disk" in mail.get_content()
