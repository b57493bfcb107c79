"""Fusee at its defaults with a resident PHP command: a bare script, or Laravel's job classes."""

import fusee
from bench import php
from bench.probe import FOLDER, SETTINGS, URL

DURABILITY = "every commit synced; history kept"
_IS_LARAVEL = SETTINGS.get("shape") == "laravel"
app = fusee.App(URL)
_script = "worker.php" if _IS_LARAVEL else "bare.php"
task = app.command("laravel", ["php", _script], resident=True, cwd=FOLDER)


def setup():
    php.install()
    unfinished(1)  # PHP finds the tables made


def enqueue_many(jobs):
    (php.dispatch if _IS_LARAVEL else task.enqueue_many)(jobs)


def unfinished(limit):
    states = "scheduled", "blocked", "ready", "running"
    return sum(len(app.jobs(state=state, limit=limit)) for state in states)


def work():
    app.run(workers=2)
