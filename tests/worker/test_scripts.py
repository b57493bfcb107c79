"""An app in a file that is run as a script."""

import subprocess
import sys

import pytest

import fusee

APP = """
import sys, fusee
app = fusee.App("jobs.db")

@app.task
def work():
    return __file__
"""
GUARDED = APP + "if __name__ == '__main__':\n    work.enqueue()\n    app.run(drain=True)\n"


def run(script, *args, cwd):
    return subprocess.run([sys.executable, *args, script], cwd=cwd, capture_output=True, text=True)


def stored(folder):
    app = fusee.App(folder / "jobs.db")
    found = [(job.task, job.state) for job in app.jobs()]
    app.close()
    return found


@pytest.mark.parametrize("name", ["shop", "my-shop", "this"])
def test_a_script_s_tasks_have_their_module_s_name_and_its_database_lies_beside_it(tmp_path, name):
    (folder := tmp_path / "code").mkdir()
    (folder / f"{name}.py").write_text(GUARDED)
    done = run(f"code/{name}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert stored(folder) == [(f"{name}.work", "done")]


def test_a_module_of_a_package_has_one_name_however_it_is_started(tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "tasks.py").write_text(GUARDED)
    assert run("shop.tasks", "-m", cwd=tmp_path).returncode == 0
    assert run("shop/tasks.py", cwd=tmp_path).returncode == 0
    assert stored(package) == [("shop.tasks.work", "done")] * 2


@pytest.mark.parametrize("serve", ["run(drain=True)", "drain()"])
def test_included_modules_find_the_script_s_own_app(tmp_path, serve):
    main = "import fusee\napp = fusee.App('jobs.db', include=['more'])\n"
    guard = f"if __name__ == '__main__':\n    app.enqueue('more.work')\n    app.{serve}\n"
    (tmp_path / "shop.py").write_text(main + guard)
    (tmp_path / "more.py").write_text("from shop import app\n@app.task\ndef work(): ...\n")
    assert run("shop.py", cwd=tmp_path).returncode == 0
    assert stored(tmp_path) == [("more.work", "done")]


def test_a_sandbox_in_the_script_has_the_tasks_of_included_modules(tmp_path):
    (tmp_path / "shop.py").write_text("""
import fusee.testing
app = fusee.App("jobs.db", include=["more"])
if __name__ == "__main__":
    with fusee.testing.Sandbox(app) as sandbox:
        job = app.enqueue("more.work")
        print(sandbox.drain(), job.state)
""")
    (tmp_path / "more.py").write_text("from shop import app\n@app.task\ndef work(): ...\n")
    assert run("shop.py", cwd=tmp_path).stdout == "1 done\n"


def test_run_needs_no_guard_but_an_enqueue_does(tmp_path):
    (tmp_path / "shop.py").write_text(APP + "work.enqueue()\napp.run(drain=True)\n")
    refused = run("shop.py", cwd=tmp_path)
    assert refused.returncode != 0 and "if __name__" in refused.stderr
    assert stored(tmp_path) == [("shop.work", "ready")]  # and not a second one
    (tmp_path / "shop.py").write_text(APP + "app.run(drain=True)\n")
    assert run("shop.py", cwd=tmp_path).returncode == 0
    assert stored(tmp_path) == [("shop.work", "done")]


def test_a_task_that_workers_could_not_import_is_named_at_the_start(tmp_path):
    hidden = "if __name__ == '__main__':\n    app.task(name='hidden')(print)\n    app.run()\n"
    (tmp_path / "shop.py").write_text(APP + hidden)
    refused = run("shop.py", cwd=tmp_path)
    assert refused.returncode != 0 and "'hidden' was not declared" in refused.stderr
