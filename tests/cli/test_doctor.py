"""`fusee doctor` on this machine and SQLite. Each finding is made to occur."""

import json
import os
import shutil
import sqlite3
import sys
import sysconfig
from contextlib import closing
from importlib import resources

import pytest
from support import format_1
from support.doctor import Report

from fusee.admin.doctor import machine
from fusee.system import cpus, services

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")
systemd_only = pytest.mark.skipif(services.NATIVE != "systemd", reason="reads a systemd unit")


@pytest.fixture(autouse=True)
def units(tmp_path_factory, monkeypatch):
    """The folder of this user's systemd units."""
    config = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config))
    return config / "systemd/user"


def doctor(cli, *words, code=0):
    return Report(cli("doctor", "--json", *words, code=code).out)


def doctor_without(cli, module, *words):
    """In a Python that cannot import this module."""
    (cli.folder / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    env = cli.project.env(PYTHONPATH=str(cli.folder))
    return Report(cli.real("doctor", "--json", *words, env=env, code=1).out)


def files_in(*folders):
    return {
        path: (path.stat().st_mode, path.is_file() and path.read_bytes())
        for folder in folders
        for path in folder.rglob("*")
    }


def test_a_sound_setup_has_no_problem_and_names_its_node(cli):
    cli("add", "report", "--every", "1h", "--timezone", "Asia/Tokyo", *cli.python("pass"))
    assert "None runs here" in doctor(cli).one("ok", "node")
    node = cli.start()
    report = doctor(cli)
    assert sys.executable in report.one("ok", "python")
    assert "need no migration" in report.one("ok", "tables")
    assert f"PID {node.pid} " in report.one("ok", "node")
    assert "Asia/Tokyo, the zone of report, is known." in report.all("ok", "time zones")
    assert "\nok       tables: " in cli("doctor").out
    node.kill(everything=True)
    assert "None runs here" in doctor(cli).one("ok", "node")


def test_it_makes_no_database_and_no_folder(cli, monkeypatch):
    monkeypatch.setenv("FUSEE_LOCK_DIR", str(cli.folder / "new/locks"))
    report = doctor(cli, "--db", "data/shop.db")
    assert "fusee migrate" in report.one("warning", "tables")
    assert files_in(cli.folder) == {}


def test_a_pending_migration_is_reported_and_not_run(cli):
    format_1.load(cli.project.database)
    before = files_in(cli.folder)
    assert "schema version 1, and the next use upgrades" in doctor(cli).one("warning", "tables")
    assert files_in(cli.folder) == before


def test_a_newer_format_and_a_file_that_is_no_database_are_problems(cli):
    cli("migrate")
    with closing(sqlite3.connect(cli.project.database)) as connection, connection:
        connection.execute("UPDATE fusee_meta SET value = 99")
    assert "upgrade Fusee here too" in doctor(cli, code=1).one("problem", "tables")
    (cli.folder / "notes.db").write_text("These are not the bytes of a database. " * 9)
    report = doctor(cli, "--db", "notes.db", code=1)
    assert "is not a SQLite database" in report.one("problem", "database")
    assert report.one("skipped", "node") and report.one("ok", "lock folder")


@pytest.mark.parametrize(
    ("version", "level", "check", "words"),
    [((3, 32, 3), "problem", "database", "needs 3.33"), ((3, 51, 2), "warning", "sqlite", "race")],
)
def test_an_old_sqlite_is_reported(cli, monkeypatch, version, level, check, words):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert words in doctor(cli, code=int(level == "problem")).one(level, check)


@posix_only
def test_a_network_file_system_is_reported_before_a_database_is_there(cli, monkeypatch):
    mounts = {"/": "nfs4"}
    monkeypatch.setattr("fusee.system.posix.files._mounted_file_systems", lambda: mounts)
    report = doctor(cli, code=1)
    assert "network file system (nfs4)" in report.one("problem", "database")
    assert "FUSEE_LOCK_DIR" in report.one("warning", "lock folder")


@pytest.mark.parametrize(("folder", "words"), [("locks", "absolute"), ("{}/file/x", "cannot make")])
def test_a_useless_lock_folder_is_a_problem(cli, monkeypatch, folder, words):
    (cli.folder / "file").touch()
    monkeypatch.setenv("FUSEE_LOCK_DIR", folder.format(cli.folder))
    assert words in doctor(cli, code=1).one("problem", "lock folder")


def test_a_broken_app_is_a_problem_shows_no_secret_and_stops_no_other_check(cli):
    cli("migrate")
    (cli.folder / "broken.py").write_text(
        "raise RuntimeError('postgresql://me:s3cret@db.invalid/x or slack://t0ken/x')"
    )
    ran = cli.real("-A", "broken.py", "doctor", code=1)
    assert "PROBLEM  app: " in ran.out and "broken.py, line 1" in ran.out
    assert "ok       tables: " in ran.out and "Problems: 1." in ran.out
    assert "s3cret" not in ran.out + ran.err and "t0ken" not in ran.out + ran.err


def test_a_broken_app_with_no_other_name_for_its_database_skips_that(cli, monkeypatch):
    monkeypatch.delenv("FUSEE_DB")
    assert "--db" in doctor(cli, "-A", "missing.py", code=1).one("skipped", "database")


def test_a_faulty_toml_file_still_names_its_database(cli):
    (cli.folder / "fusee.toml").write_text(
        'database = "own.db"\n[commands.a]\ncommand = ["no-such-program"]\n'
        '[commands.b]\ncommand = "true"\nevery = "often"\n'
    )
    report = doctor(cli, code=1)
    missing, refused = report.all("problem", "app")
    assert "no-such-program" in missing and "line 6" in refused
    assert "own.db" in report.one("warning", "tables")


def test_a_check_that_breaks_off_is_skipped_and_is_no_problem(cli, monkeypatch):
    monkeypatch.setattr(cpus, "cpu_quota", lambda: int("garbled"))
    report = doctor(cli)
    assert "ValueError" in report.one("skipped", "workers") and report.one("ok", "service")


def test_a_missing_driver_names_its_extra(cli):
    report = doctor_without(cli, "pymysql", "--db", "mysql://me:s3cret@db.invalid/shop")
    assert "fusee[mysql]" in report.one("problem", "driver")
    assert "mysql" not in report.one("ok", "extras")


def test_a_free_threaded_python_is_told_the_extra_that_installs_there(cli, monkeypatch):
    sysconfig.get_config_vars()  # It finds its data by the real flags, and then keeps it.
    monkeypatch.setattr(sys, "abiflags", "t", raising=False)
    monkeypatch.setitem(sys.modules, "fusee.store.db.drivers.postgres.driver", None)
    report = doctor(cli, "--db", "postgresql://me@db.invalid/shop", code=1)
    assert "fusee[postgres-libpq]" in report.one("problem", "driver")


def test_a_stored_schedule_s_alerts_need_apprise(cli):
    cli("add", "report", "--every", "1h", "--notify", "json://t0ken.invalid", *cli.python("pass"))
    assert doctor(cli).one("ok", "alerts")
    message = doctor_without(cli, "apprise").one("problem", "alerts")
    assert "fusee[alerts]" in message and "t0ken" not in message


@posix_only
def test_mailto_needs_sendmail_and_nothing_is_sent(cli, monkeypatch):
    sendmail = cli.folder / "sendmail"
    monkeypatch.setenv("FUSEE_SENDMAIL", str(sendmail))
    assert doctor(cli).all("problem", "mail") == []
    cli.project.write("app.command('report', 'true', every='1h', mailto='ada@example.com')")
    message = doctor(cli, "-A", cli.project.file, code=1).one("problem", "mail")
    assert "for report" in message and "FUSEE_SENDMAIL" in message
    sendmail.write_text("#!/bin/sh\ntouch sent\n")
    sendmail.chmod(0o755)
    assert str(sendmail) in doctor(cli, "-A", cli.project.file).one("ok", "mail")
    assert not (cli.folder / "sent").exists()


def test_a_zone_that_only_another_machine_knows_is_a_problem(cli):
    cli("add", "report", "--every", "1h", *cli.python("pass"))
    with closing(sqlite3.connect(cli.project.database)) as connection, connection:
        connection.execute("UPDATE fusee_schedule SET zone = 'Mars/Olympus'")
    assert "Mars/Olympus, the zone of report" in doctor(cli, code=1).one("problem", "time zones")


def test_outdated_rules_for_a_zone_in_use_are_pointed_out(cli):
    cli("add", "report", "--cron", "0 7 * * *", "--timezone", "Europe/Berlin", *cli.python("pass"))
    outdated = cli.folder / "zones/Europe/Berlin"
    outdated.parent.mkdir(parents=True)
    outdated.write_bytes(resources.files("tzdata").joinpath("zoneinfo/Africa/Lagos").read_bytes())
    env = cli.project.env(PYTHONTZPATH=str(cli.folder / "zones"))
    report = Report(cli.real("doctor", "--json", env=env).out)
    assert "Europe/Berlin, the zone of report, has another" in report.one("warning", "time zones")


def test_more_workers_than_a_cpu_quota_feeds_are_pointed_out(cli, monkeypatch):
    cli.start("--workers", "5")
    monkeypatch.setattr(cpus, "cpu_quota", lambda: 0.5)
    message = doctor(cli).one("warning", "workers")
    assert "is 0.5, for which a node has 4 by default. The running nodes have 5" in message


def test_a_python_newer_than_any_tested_is_pointed_out(cli, monkeypatch):
    monkeypatch.setattr(machine, "_NEWEST_TESTED_PYTHON", (3, 10))
    assert "up to 3.10" in doctor(cli).one("warning", "python")


@systemd_only
def test_a_service_that_is_missing_disabled_stopped_or_stale(cli, units):
    name = f"doctor-{os.urandom(4).hex()}"
    asked = ("--service", name)
    assert "daemon install" in doctor(cli, *asked, code=1).one("problem", "service")
    cli("daemon", "install", "--name", name, "--dir", units)
    unit = units / f"{name}.service"
    report = doctor(cli, *asked)
    assert "is not enabled" in report.one("warning", "service")
    assert f"systemctl --user start {unit.name}" in report.one("warning", "node")

    (units / "default.target.wants").mkdir()
    (units / "default.target.wants" / unit.name).symlink_to(unit)
    assert "is up to date" in doctor(cli, *asked).one("ok", "service")

    text = unit.read_text()
    unit.write_text(text.replace("OOMPolicy=continue\n", ""))
    assert "lacks OOMPolicy" in doctor(cli, *asked).one("warning", "service")
    unit.write_text(text.replace("WorkingDirectory=/", "WorkingDirectory=/no/such/"))
    assert "runs in /no/such/" in doctor(cli, *asked, code=1).one("problem", "service")
    other = cli.folder / "python"
    unit.write_text(text.replace(sys.executable, str(other)))
    assert f"{other}, which is gone" in doctor(cli, *asked, code=1).one("problem", "service")
    other.symlink_to(shutil.which("true"))
    assert "this report is about" in doctor(cli, *asked).one("warning", "service")


@posix_only
@pytest.mark.parametrize("kind", ["launchd", "windows"])
def test_the_other_systems_service_files_are_read_back(cli, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(cli.folder))
    monkeypatch.setenv("XDG_STATE_HOME", str(cli.folder / "state"))
    monkeypatch.setattr(services, "NATIVE", kind)
    folder = "Library/LaunchAgents" if kind == "launchd" else "state/fusee"
    cli("daemon", "install", "--format", kind, "--name", "doctor-test", "--dir", folder)
    assert "is up to date" in doctor(cli, "--service", "doctor-test").one("ok", "service")


def test_its_json_has_a_verdict_and_plain_findings(cli):
    data = json.loads(cli("doctor", "--json").out)
    assert data["ok"] is True
    assert {tuple(finding) for finding in data["findings"]} == {("check", "level", "message")}
