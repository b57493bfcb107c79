"""`fusee trigger --wait`."""

import json
import os
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")


def test_it_prints_the_output_as_it_comes_and_exits_as_the_run_did(cli):
    retry = ("--retry=1", "--retry-policy=fixed", "--retry-delay=10ms")
    cli("add", "flaky", "--every=1d", *retry, "--", r'printf "try $FUSEE_ATTEMPT \377\n"; exit 7')
    cli("add", "killed", "--manual", "--retry=0", "--", "kill -USR1 $$")
    cli("add", "slow", "--manual", *cli.holding())
    cli("add", "spin", "--loop=1", "--off", "--", "true")
    said = cli("trigger", "slow", "--wait", "--timeout=10ms", code=124)
    assert "No node is alive" in said.err and "The run goes on" in said.err
    assert "no end to wait for" in cli("trigger", "spin", "--wait", code=2).err

    cli.start()
    done = cli.process("trigger", "flaky", "--wait")
    assert (done.returncode, done.stdout) == (7, b"try 1 \xff\ntry 2 \xff\n")
    said = cli("trigger", "killed", "--wait", "--json", code=138)
    assert [run["state"] for run in json.loads(said.out)["runs"]] == ["failed"]

    waiter = cli.spawn("trigger", "slow", "--wait")
    waiter.logged("holding")
    cli("cancel", "--task=slow")
    assert waiter.wait() == 1 and "is cancelled" in waiter.log()
    cli.project.release("go")
    assert cli("trigger", "slow", "--wait").out == "holding\nfree\n"


def test_it_says_what_holds_a_run_up_and_waits_for_every_host(cli):
    cli("add", "where", "--every=1d", "--each-host", "--", "echo $FUSEE_HOST; [ $FUSEE_HOST = a ]")
    for host in "ab":
        node = cli.project.spawn([sys.executable, "-m", "fusee", "run"], {"FUSEE_HOST": host})
        node.logged("is ready")
    cli("pause")
    waiter = cli.spawn("trigger", "where", "--wait")
    waiter.logged("paused")
    cli("resume")
    assert waiter.wait() == 1
    assert [line for line in waiter.log().splitlines() if len(line) == 1] == ["a", "b"]
