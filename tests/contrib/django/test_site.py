"""A real Django project, in the folder `site`, driven through its manage.py."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from support.pages import examples

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")


def entry_for(database):
    if "://" not in database:
        options = {"transaction_mode": "IMMEDIATE"}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": database, "OPTIONS": options}
    url = urlsplit(database)
    return {
        "ENGINE": f"django.db.backends.{url.scheme}",
        "NAME": url.path[1:],
        "USER": url.username,
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port,
    }


class Site:
    def __init__(self, project, entry=(), **settings):
        self.project, self.folder = project, project.folder / "site"
        shutil.copytree(Path(__file__).parent / "site", self.folder)
        settings["DATABASES"] = {"default": entry_for(project.database) | dict(entry)}
        self.env = {"SITE_SETTINGS": json.dumps(settings)}

    def run(self, script, *words, code=0, **env):
        """From another folder, as cron and systemd would."""
        done = subprocess.run(
            [sys.executable, self.folder / script, *words],
            env=self.project.env(**self.env, **env),
            cwd=self.project.folder,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout if not code and words[:1] == ("fusee",) else done.stdout + done.stderr

    def manage(self, *words, **options):
        return self.run("manage.py", *words, **options)

    def start(self, *words, **env):
        command = [sys.executable, self.folder / "manage.py", "fusee", "run", *words]
        node = self.project.spawn(command, self.env | env)
        node.logged("is ready", timeout=60)
        return node


def test_a_node_runs_what_transactions_commit_on_connections_that_stay_sound(project):
    # Django cannot tell that a SQLite connection is broken, so there each job gets a new one.
    site = Site(project, {"CONN_MAX_AGE": 600 if "://" in project.database else 0})
    site.manage("migrate", "--run-syncdb")
    node = site.start("--workers", "1", QUERY_AT_IMPORT="1")
    site.run("live.py", DJANGO_SETTINGS_MODULE="mysite.settings")
    [nightly] = json.loads(site.manage("fusee", "status", "--json", "--settings=mysite.settings"))
    assert (nightly["name"], nightly["timezone"]) == ("nightly", "America/Chicago")
    assert node.stop() == 0 and "importing the app left" not in node.log()


@pytest.mark.long
def test_django_s_own_tests_keep_their_jobs_in_the_test_database(project):
    site = Site(project)
    site.manage("migrate")
    assert "Ran 22 tests" in site.manage("test", "shop", "--noinput")
    assert json.loads(site.manage("fusee", "jobs", "--json")) == []


def test_tests_that_need_no_database_leave_the_real_one_alone(local):
    Site(local).manage("test", "shop.tests.WithoutADatabase")
    assert not Path(local.database).exists()


def test_a_cancel_inside_atomic_is_part_of_it_on_sqlite(local):
    code = """
from django.db.transaction import atomic
from fusee.contrib.django import app
job = app.enqueue("anything")
with atomic():
    job.cancel()
    before = job.state
print(before, job.state)
"""
    assert "ready cancelled" in Site(local).manage("shell", "-c", code)


def test_jobs_may_have_a_database_of_their_own(local):
    site = Site(local, {"NAME": ":memory:"}, FUSEE={"DATABASE": "jobs.db"})
    code = "from django.db.transaction import atomic; from shop.tasks import add\n"
    site.manage("shell", "-c", f"{code}with atomic(): add.enqueue(1, 2)")
    site.manage("fusee", "run", "--drain")
    assert json.loads(site.manage("fusee", "show", "1", "--json"))["result"] == 3
    assert (site.folder / "jobs.db").exists()


@pytest.mark.parametrize(
    ("entry", "settings", "command", "code", "words"),
    [
        ({"OPTIONS": {}}, {}, ["check"], 0, "fusee.W001"),
        ({}, {"FUSEE": {"DATABSE": "x"}}, ["check"], 1, "Did you mean 'DATABASE'"),
        ({}, {"FUSEE": {"DATABASE": "jobs"}}, ["check"], 1, "give a key of DATABASES"),
        ({"NAME": ":memory:"}, {}, ["fusee", "run"], 2, "FUSEE['DATABASE']"),
        ({}, {}, ["fusee", "--help"], 0, "Jobs and queues"),
    ],
)
def test_mistakes_get_a_plain_answer(local, entry, settings, command, code, words):
    assert words in Site(local, entry, **settings).manage(*command, code=code)


def test_the_manual_s_project_passes_its_test(local):
    site, files = Site(local, INSTALLED_APPS=["shop"], ROOT_URLCONF=None), examples("frameworks")
    with (site.folder / "mysite" / "settings.py").open("a") as settings:
        settings.write(f"del TASKS\n{files['settings.py']}")
    module = "django.tasks" if find_spec("django.tasks") else "django_tasks"
    for name in ("shop/tasks.py", "shop/tests.py"):
        (site.folder / name).write_text(files[name].replace("django.tasks", module))
    assert "Ran 1 test" in site.manage("test", "shop")
