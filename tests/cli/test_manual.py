"""Runs the examples in docs/cli.md and docs/commands.md, and the example shop."""

import json
import os
import re
import subprocess
import sys

import pytest
from support.manual import ROOT, examples, page
from support.tools import need
from support.waiting import until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh, and sends signals")


def run_examples(name):
    script = "".join(examples(name, "sh"))
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_reference_examples_run(cli):
    out = run_examples("cli.md")
    for text in (
        "\nhello\n",
        "greet is OFF",
        "2027-03-15T09:00:00-05:00",
        '"b.png"',
        "Cancelled 1 job",
    ):
        assert text in out


def test_the_command_examples_run(cli):
    need("php")
    out = run_examples("commands.md")
    for text in ("\n3 orders imported\n", "\ninvoice for order 7\n", "3/3: page 3"):
        assert text in out


@pytest.mark.parametrize("command", ["run", "add", "edit", "enqueue", "jobs", "retry"])
def test_every_option_is_documented(cli, command):
    flags = set(re.findall(r"--[a-z-]+", cli(command, "--help").out))
    manual = "".join(map(page, ("cli.md", "commands.md", "operating.md")))
    documented = set(re.findall(r"--[a-z-]+", manual))
    assert flags - documented <= {"--inherit-env", "--idle", "--weekly", "--short", "--verbose"}


def test_the_demo_shows_what_its_introduction_says(cli):
    demo = cli.project.spawn([sys.executable, str(ROOT / "examples/shop/demo.py")])
    demo.logged("http://127.0.0.1:", timeout=60)

    def shop(*words):
        return cli("--db", ".demo/shop.db", *words).out

    def done(task):
        return json.loads(shop("jobs", "--state", "done", "--task", task, "--json"))

    until(lambda: any(job["attempts"] > 1 for job in done("shop.send_receipt")), 60)
    assert "payment-1" not in [job["result"] for job in done("shop.fulfil")]
    shop("signal", "approved:1")
    until(lambda: "payment-1" in [job["result"] for job in done("shop.fulfil")], 60)
    until(lambda: "there is no mailbox" in shop("failures"), 60)
    until(lambda: done("backup"), 60)
    assert "crm" in shop("resources")
    demo.logged("skipped")
    until(lambda: "Booked" in shop("logs", "shop.book_sales"), 60)
    until(lambda: "EUR on ***" in shop("logs", "shop.fulfil"), 60)
    assert demo.stop() == 0
    assert "Fetch new orders" in demo.log()
