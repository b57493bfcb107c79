"""Runs the examples of the pages on PHP, resident commands, loops and polls, and of Laravel."""

import json
import os
import shutil
import subprocess

import pytest
from support.manual import ROOT, examples, path_with_fusee
from support.tools import need, unavailable

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")


def shell(folder, script):
    env = os.environ | {"PATH": path_with_fusee() + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, timeout=110
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("page", "program", "expected"),
    [
        ("php.md", "php", ["\ninvoice for order 7\n", "\njob 2\n", "\ninvoice for order 8\n"]),
        ("resident-commands.md", "node", ['"small-a.png"', "characters\n", "snooze"]),
        ("command-loops.md", "php", ["\nmail to ada@example.com\n", "resting 5s when idle"]),
    ],
)
def test_the_examples_run(tmp_path, page, program, expected):
    need(program)
    script = "".join(examples(page, "sh"))
    for text in examples(page, "toml"):
        (tmp_path / "example.toml").write_text(text)
        script += "fusee check example.toml\n"
    out = shell(tmp_path, f"export FUSEE_DB=jobs.db\ntouch crawl.php\n{script}")
    for text in expected:
        assert text in out


def test_laravel_job_classes_run_in_a_resident_process(tmp_path):
    found = subprocess.run(
        [need("php"), "-r", "require 'Illuminate/autoload.php';"], capture_output=True
    )
    if found.returncode:
        unavailable("php-laravel-framework is not installed")
    shutil.copytree(ROOT / "examples/laravel", folder := tmp_path / "shop")
    shell(folder, *examples("php.md", "sh laravel"))
    out = shell(folder, "fusee retry 3 >&2; fusee run --drain >&2; fusee logs 2; fusee logs 3")
    assert "invoice for order 8\n" in out and "gave up on order 13\n" in out
    failed, *done = json.loads(shell(folder, "fusee jobs --json"))
    assert [job["state"] for job in done] == ["done", "done"]
    assert (failed["state"], failed["attempts"]) == ("failed", 3)  # its two tries, and one by hand
    assert failed["error"].startswith("App\\Jobs\\SendInvoice: the order has no address")
