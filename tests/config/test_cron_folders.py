"""A folder of crontabs, such as /etc/cron.d."""

import os
import sys

import pytest

from fusee.config.crontab import folders
from fusee.system.processes.accounts import own_name

pytestmark = pytest.mark.skipif(os.name == "nt", reason="cron's rules are about POSIX files")
LEFTOVERS = (".hidden", "backup~", "#backup#", "backup.rpmsave")


def write(path, command, mode=0o644, when="0 0 1 1 *"):
    path.write_text(f"{when} {own_name()} {command}\n")
    path.chmod(mode)


@pytest.fixture
def cron_d(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "system_family", lambda: {"debian"})
    folder = tmp_path / "cron.d"
    (folder / "subfolder").mkdir(parents=True)
    for name in "backup", "php_sessions-2":
        write(folder / name, f"echo {name}")
    for name in *LEFTOVERS, "backup.dpkg-old":
        (folder / name).write_text("no crontab at all")
    write(folder / "open", "echo open", mode=0o664)
    os.mkfifo(folder / "pipe")
    (folder / "broken").symlink_to("nowhere")
    return folder


def commands(ran):
    return [row["command"] for row in ran.data]


def test_a_folder_is_imported_and_checked_without_the_files_that_cron_skips(fusee, cron_d):
    taken = ["echo backup", "echo php_sessions-2"]
    ran = fusee("import", "--system", "cron.d", "--json")
    assert commands(ran) == taken
    for name in *LEFTOVERS, "backup.dpkg-old", "open", "pipe", "broken", "subfolder":
        assert f"- cron.d/{name}: " in ran.err
    globbed = fusee("import", "--system", *sorted(cron_d.iterdir()), "--json")
    assert commands(globbed) == taken
    assert {row["action"] for row in globbed.data} == {"unchanged"}
    assert commands(fusee("import", "--system", "cron.d/open", "--json")) == ["echo open"]

    checked = fusee("check", "--system", "cron.d")
    assert checked.code == 0 and checked.out.count("is fine") == 2
    assert "cron.d/open: others can write to it" in checked.out


def test_one_bad_file_stops_the_whole_import(fusee, cron_d):
    write(cron_d / "typo", "echo typo", when="61 * * * *")
    ran = fusee("import", "--system", "cron.d")
    assert ran.code == 2 and "cron.d/typo, line 1" in ran.err and "Nothing was imported" in ran.err
    assert fusee("check", "--system", "cron.d").code == 1


def test_pruning_a_folder_removes_what_came_from_files_that_have_gone(fusee, cron_d, tmp_path):
    write(tmp_path / "elsewhere", "echo elsewhere")
    write(tmp_path / "target", "echo backup")  # cron would run both of two equal lines
    (cron_d / "link").symlink_to(tmp_path / "target")
    assert len(fusee("import", "--system", "cron.d", "elsewhere", "--json").data) == 4
    (cron_d / "link").unlink()
    (cron_d / "php_sessions-2").rename(cron_d / "php.disabled")
    fusee("import", "--system", "cron.d", "--prune")
    left = [row["name"].rpartition("-")[0] for row in fusee("status", "--json").data]
    assert left == ["echo-backup", "echo-elsewhere"]


def test_cronie_takes_a_name_with_a_dot(cron_d, monkeypatch):
    monkeypatch.setattr(folders, "system_family", lambda: {"rocky", "rhel"})
    taken = [os.path.basename(file) for file in folders.select([str(cron_d)]).files]
    assert taken == ["backup", "backup.dpkg-old", "php_sessions-2"]


@pytest.mark.skipif(own_name() != "root", reason="only root can give a file away")
def test_another_users_file_is_skipped(cron_d):
    os.chown(cron_d / "backup", 12345, -1)
    assert folders.select([str(cron_d)]).files == [str(cron_d / "php_sessions-2")]


def test_a_node_runs_a_folder_and_reads_it_again_at_a_reload(local, cron_d):
    words = ["--db", local.database, "run", "--system", "--crontab", cron_d]
    node = local.spawn([sys.executable, "-m", "fusee", *map(str, words)])
    node.logged("2 schedules", timeout=60)
    assert "not running" in node.log() and "open: others can write to it" in node.log()
    write(cron_d / "third", "echo third")
    node.signal("SIGHUP")
    node.logged("3 schedules")
    assert node.log().count("open: others can write to it") == 1
