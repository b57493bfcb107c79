"""Commands, through the system's own shell."""

import os
import sys

import pytest
from support.project import alive
from support.waiting import until

import fusee

WINDOWS = os.name == "nt"
windows = pytest.mark.skipif(not WINDOWS, reason="needs cmd.exe")


def run(project, command, **options):
    """The job, once `app.drain()` has run it in this process."""
    app = project.load().app
    job = app.command("script", command, retry=0, **options).enqueue()
    app.drain()
    return job


def output(job):
    return job.history[0].output.decode().split()


def test_text_goes_to_the_shell_with_its_quotes_and_variables(local, tmp_path):
    (folder := tmp_path / "two words").mkdir()
    who = "%WHO%" if WINDOWS else "$WHO"
    here = f'"{sys.executable}" -S -c "import os; print(os.path.basename(os.getcwd()))"'
    job = run(local, f"{here} && echo {who}&& exit 7", cwd=str(folder), env={"WHO": "me"})
    assert (output(job), job.history[0].exit_code) == (["two", "words", "me"], 7)


def test_a_command_starts_with_none_of_the_node_s_variables(local, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    code = "import os; print('SECRET' in os.environ)"
    assert output(run(local, [sys.executable, "-c", code], inherit_env=False)) == ["False"]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (["no-such-program"], {}, "there is no program 'no-such-program'"),
        ("echo", {"user": "no-such-user"}, "no-such-user"),
        ("echo", {"cwd": os.path.abspath("/no-such-folder")}, "cannot be entered"),
        pytest.param("echo a\necho b", {}, "only its first line", marks=windows),
    ],
)
def test_a_command_that_cannot_start_says_why(local, command, options, cause):
    job = run(local, command, **options)
    assert job.state == "failed" and cause in job.error


@windows
def test_a_batch_file_is_found_on_the_command_s_own_path(local, tmp_path):
    (tmp_path / "greet.cmd").write_text("@echo hello %1\n")
    job = run(local, ["greet", "you"], env={"Path": str(tmp_path)})
    assert (job.error, output(job)) == (None, ["hello", "you"])


def test_a_command_s_output_shows_while_it_runs_and_a_cancel_ends_all_of_it(local):
    code = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    line = f'"{sys.executable}" -S -c "{code}" && echo never'
    shop = local.load(f"""
        script = app.command("script", {line!r}, grace="1m")
        slow = app.command("slow", {line!r}, timeout="200ms", grace="1m", retry=0)
    """)
    job = shop.script.enqueue()
    local.start()
    pid = int(until(lambda: job.history and job.history[0].output))
    job.cancel()
    until(lambda: job.state == "cancelled")
    assert not alive(pid) and output(job) == [str(pid)]
    with pytest.raises(fusee.JobFailed, match="timed out"):
        shop.slow.enqueue().result("20s")


def test_a_command_gets_its_input_on_a_python_built_without_memfd_create(local, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as in conda-forge's and uv's builds
    job = run(local, [sys.executable, "-c", "print(input())"], stdin="hello")
    assert output(job) == ["hello"]
