"""`fusee daemon install`, which here only prints, or writes into the test's own folder."""

import os
import plistlib
import shlex
import sys
from xml.etree import ElementTree

import pytest
from support.tools import need

from fusee.admin.operations import install
from fusee.errors import FuseeError
from fusee.system.services import Setup

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs systemd's tools")
URL = "postgresql://shop:s3cret@db.invalid/shop"


def settings(unit):
    return dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)


@linux
def test_the_unit_passes_systemd_s_check_and_its_command_runs_a_node(local, cli):
    cli.folder = local.folder / "50% of $HOME's"
    cli.folder.mkdir()
    local.write("")
    local.file.rename(cli.folder / "my shop.py")
    options = ("--dir", local.folder, "--", "--shutdown-timeout", "5m")
    assert "systemctl" in cli("-A", "my shop.py", "daemon", "install", "--user", "daemon", *options)
    path = local.folder / "fusee-my-shop.service"
    said = cli.run(need("systemd-analyze"), "verify", "--man=no", path)
    assert path.name not in said
    unit = settings(path.read_text())
    assert (unit["Type"], unit["User"], unit["TimeoutStopSec"]) == ("notify", "daemon", "330")
    assert (unit["KillMode"], unit["OOMPolicy"]) == ("mixed", "continue")
    assert unit["WorkingDirectory"] == str(cli.folder).replace("%", "%%")
    assert "is ready" in cli.run(*shlex.split(unit["ExecStart"]), "--drain")


def test_a_shutdown_timeout_of_zero_is_not_taken_for_none(cli):
    words = ("daemon", "install", "--print", "--format=systemd", "--", "--shutdown-timeout=0")
    assert settings(cli(*words))["TimeoutStopSec"] == "30"


def test_a_user_with_no_home_gets_a_database_in_the_state_folder(cli):
    unit = settings(cli("daemon", "install", "--print", "--format=systemd", "--user=no-such-user"))
    assert f"--db=/var/lib/{unit['StateDirectory']}/fusee.db" in unit["ExecStart"]


def test_a_toml_file_with_no_database_does_not_tie_a_user_to_the_installer_s(cli, tmp_path):
    (tmp_path / "jobs.toml").write_text('[commands.a]\ncommand = "true"\n')
    words = ("-A", tmp_path / "jobs.toml", "daemon", "install", "--print", "--format=systemd")
    unit = settings(cli(*words, "--user=no-such-user"))
    assert f"--db=/var/lib/{unit['StateDirectory']}/fusee.db" in unit["ExecStart"]
    assert f"--pidfile=/var/lib/{unit['StateDirectory']}/fusee.db.pid" in unit["ExecStart"]


@linux
def test_a_password_stays_out_of_the_unit(cli, tmp_path):
    assert "s3cret" not in cli("--db", URL, "daemon", "install", "--print", "--format=launchd")
    cli("--db", URL, "daemon", "install", "--dir", tmp_path)
    unit, secrets = (tmp_path / "fusee.service").read_text(), tmp_path / "fusee.env"
    assert "s3cret" not in unit and settings(unit)["EnvironmentFile"] == str(secrets)
    assert (secrets.read_text(), os.stat(secrets).st_mode & 0o077) == (f"FUSEE_DB={URL}\n", 0)


@linux
def test_a_service_on_a_server_keeps_a_pid_file_by_which_it_can_be_restarted(cli, tmp_path):
    cli("--db", URL, "daemon", "install", "--user=daemon", "--dir", tmp_path)
    path = tmp_path / "fusee.service"
    assert path.name not in cli.run(need("systemd-analyze"), "verify", "--man=no", path)
    unit = settings(path.read_text())
    assert f"--pidfile=/var/lib/{unit['StateDirectory']}/daemon.pid" in unit["ExecStart"]


def test_the_launchd_and_windows_files_parse_and_carry_the_command(cli, tmp_path):
    for kind in ("launchd", "windows"):
        cli("--db", "a&b <c>.db", "daemon", "install", "--format", kind, "--dir", tmp_path)
    database = f"--db={tmp_path / 'a&b <c>.db'}"
    plist = plistlib.loads((tmp_path / "fusee.plist").read_bytes())
    assert database in plist["ProgramArguments"] and plist["RunAtLoad"]
    task = ElementTree.parse(tmp_path / "fusee.xml")
    assert f'"{database}" run' in task.findtext(".//{*}Arguments")
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"


def test_launchd_is_told_not_to_throttle_the_node(cli):
    plist = plistlib.loads(cli("daemon", "install", "--print", "--format=launchd").encode())
    assert plist["ProcessType"] == "Interactive"


def test_the_windows_task_starts_its_node_through_the_restarter(cli, tmp_path):
    cli("daemon", "install", "--format=windows", "--dir", tmp_path)
    arguments = ElementTree.parse(tmp_path / "fusee.xml").findtext(".//{*}Arguments")
    restarter, _, node = arguments.partition(" -P -m fusee ")
    assert "-m fusee.system.services.restart " in restarter and " run " in node


def test_systemd_allows_for_a_long_migration_at_the_start(cli):
    unit = settings(cli("daemon", "install", "--print", "--format=systemd"))
    assert unit["TimeoutStartSec"] == "30min"


def test_a_name_with_the_ending_of_another_kind_of_unit_still_names_the_service(cli, tmp_path):
    said = cli("daemon", "install", "--format=systemd", "--name=shop.timer", "--dir", tmp_path)
    assert said.endswith(" start shop.timer.service\n")


@linux
@pytest.mark.parametrize("name", ["blank ", "backslash\\"])
def test_a_folder_s_last_character_survives_in_the_unit(cli, name):
    cli.folder = cli.folder / name
    cli.folder.mkdir()
    unit = settings(cli("daemon", "install", "--print", "--", "--workers=1"))
    assert unit["WorkingDirectory"] == f"{cli.folder}/"


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--name", "../x"], "service's name"),
        (["--user", "a\nExecStartPre=/bin/true"], "control character"),
        (["--", "--detach"], "foreground"),
        (["--", "--wrokers", "2"], "--workers"),
    ],
)
def test_what_would_make_a_broken_service_is_refused(cli, words, why):
    assert why in cli("daemon", "install", "--print", *words, code=2)


def test_a_manager_that_refuses_is_reported():
    refusing = [sys.executable, "-c", "exit('not booted with systemd')"]
    with pytest.raises(FuseeError, match=r"a\.service is written.*: not booted with systemd"):
        install.enable(Setup({"a.service": ""}, [refusing], []))
