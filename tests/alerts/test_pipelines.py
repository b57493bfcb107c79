"""A pipeline's run mails and alerts as one job, whatever its steps do."""

from contextlib import closing

import pytest
from model_test.driver import PLENTY, START, PlayedNode, Room, Stage

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome

_FILE = """
database = "jobs.db"
alert_mail = "ops"

[commands.dump]
command = "echo dumped"
[commands.pack]
command = "echo packing; cat disk"
[commands.checksum]
command = "cat disk"
[commands.unlock]
command = "echo unlocked"

[pipelines.inner]
steps = [["pack", "checksum"]]

[pipelines.backup]
steps = ["dump", "inner"]
always = "unlock"
"""
_DAILY = 'cron = "0 0 1 1 *"\non_error = "continue"\n'


@pytest.fixture
def run_twice(cli, sendmail, tmp_path):
    """The first run fails in two steps, and the second succeeds. Gives each one's new mails."""

    def run(options, start):
        (tmp_path / "fusee.toml").write_text(_FILE + options)
        cli("migrate")
        seen = set()
        for _ in range(2):
            cli(start, "backup")
            cli("run", "--drain")
            (tmp_path / "disk").touch()
            new = [mail for mail in sendmail() if mail.as_string() not in seen]
            seen.update(mail.as_string() for mail in new)
            yield new

    return run


@pytest.mark.parametrize(
    ("options", "start"), [(_DAILY, "trigger"), ("", "enqueue")], ids=["scheduled", "enqueued"]
)
def test_a_failed_run_alerts_once_and_its_steps_do_not(run_twice, options, start):
    [failure], [recovery] = run_twice(options, start)
    assert failure["Subject"] == "[Fusee] backup has failed"
    assert "inner" in failure.get_content()
    assert recovery["Subject"] == "[Fusee] backup has recovered"


def test_a_run_mails_the_output_of_all_its_steps_together(run_twice):
    [failed], [succeeded] = run_twice(f'{_DAILY}notify = []\nmailto = "admin"\n', "trigger")
    lines = failed.get_content().splitlines()
    assert failed["To"] == "admin" and "backup" in failed["Subject"]
    assert (lines[0], lines[-1]) == ("dumped", "unlocked") and "packing" in lines
    assert succeeded.get_content().split() == ["dumped", "packing", "unlocked"]


@pytest.mark.databases("sqlite")
def test_a_step_does_not_hide_a_failure_of_its_task_that_is_recorded_with_it(database):
    with closing(Stage(database)) as stage:
        app = stage.app_of("old", ("plain",))
        nightly = app.pipeline("nightly", ["plain"])
        node = PlayedNode(stage.store, None, "alpha")
        node.turns.knowledge.declare(app.registry.declarations())

        def turn():
            change = node.turns.take(node.turns.look(), lambda: Room(PLENTY)).change
            node.running |= {claim.id: claim for claim in change.claimed}
            return change

        alone, run = app.played["plain"].enqueue(0), nightly.enqueue(n=1)
        turn()
        node.report(run.id, Outcome(kinds.GO_ON), START)
        while len(node.running) < 2:
            turn()
        for job in sorted(node.running):
            node.report(job, Outcome(kinds.ABORTED, "no disk"), START)
        assert turn().failures["plain"].job == alone.id
        node.member.leave()
